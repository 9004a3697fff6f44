"""What a catalog command returns."""

from typing import Literal

from msgspec import Struct

from turnmeter.catalog.documents import Json
from turnmeter.report import Report

Level = Literal["error", "warning"]


class Problem(Struct, frozen=True):
    level: Level
    rule: str
    message: str
    tool: str | None = None
    file: str | None = None
    profile: str | None = None


class Outcome(Struct):
    report: Report
    figures: Json = {}  # the headline figures, which JSON gives at its top level
    problems: list[Problem] = []
    failed: bool = False
