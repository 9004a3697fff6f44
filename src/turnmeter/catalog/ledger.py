"""`turnmeter-catalog.json`: what the catalog commands write down for git to keep."""

import json
from pathlib import Path

import msgspec
from msgspec import Struct

from turnmeter.catalog.documents import indented, read_bytes, write_text
from turnmeter.catalog.parsing import parse
from turnmeter.catalog.settings import home
from turnmeter.errors import TurnmeterError

FILE_NAME = "turnmeter-catalog.json"
WHOLE = "*"  # in place of a profile's name, for the whole catalog


class Slope(Struct, omit_defaults=True):
    """Milliseconds per 1,000 tokens, with a 95% interval where there were enough points."""

    ms: float
    samples: int
    interval: tuple[float, float] | None = None


class Measurement(Struct, omit_defaults=True):
    date: str
    uncached: Slope
    cached: Slope | None = None
    scale: float = 1.0  # tokens that the server counted for each one that we estimated


class Ledger(Struct, forbid_unknown_fields=True):
    format: int = 1
    ceilings: dict[str, dict[str, int]] = {}  # by model, then profile
    accepted: dict[str, str] = {}  # the reason for each accepted change
    slopes: dict[str, Measurement] = {}  # by model

    def save(self) -> None:
        write_text(ledger_path(), indented(json.loads(msgspec.json.encode(self, order="deterministic"))) + "\n")


def ledger_path() -> Path:
    return home() / FILE_NAME


def read_ledger() -> Ledger:
    path = ledger_path()
    if not path.exists():
        return Ledger()
    try:
        return msgspec.convert(parse(read_bytes(path), str(path)), Ledger)
    except msgspec.ValidationError as error:
        raise TurnmeterError(f"{path}: {error}") from None
