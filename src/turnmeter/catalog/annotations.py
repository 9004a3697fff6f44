"""Problems as GitHub Actions workflow commands, which put them on the lines of a pull request."""

import os
import re
from functools import cache
from pathlib import Path

from turnmeter.catalog.documents import decode, read_bytes
from turnmeter.catalog.outcome import Problem

_NAME = re.compile(r"""\bname["']?: *["']?([^"'\s,]+)""")


def annotation(problem: Problem) -> str:
    properties = {"title": problem.rule}
    if problem.file and (path := Path(problem.file).resolve()).is_file():
        root = Path(os.environ.get("GITHUB_WORKSPACE", "")).resolve()
        if path.is_relative_to(root):
            line = _lines(path).get(problem.tool or "", 1)
            properties = {"file": path.relative_to(root).as_posix(), "line": str(line), **properties}
    listed = ",".join(f"{key}={_escaped(value, ':,')}" for key, value in properties.items())
    message = f"[{problem.profile}] {problem.message}" if problem.profile else problem.message
    return f"::{problem.level} {listed}::{_escaped(message)}"


def _escaped(text: str, also: str = "") -> str:
    return re.sub(f"[%\x00-\x1f{also}]", lambda found: f"%{ord(found[0]):02X}", text)


@cache
def _lines(path: Path) -> dict[str, int]:
    lines = list(enumerate(decode(read_bytes(path), str(path)).splitlines(), 1))
    return {name: number for number, line in reversed(lines) for name in _NAME.findall(line)}
