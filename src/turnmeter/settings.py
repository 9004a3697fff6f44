"""Settings, from `turnmeter.toml` or `[tool.turnmeter]` in `pyproject.toml`. Each feature types its own section."""

import os
import re
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from turnmeter.errors import TurnmeterError

T = TypeVar("T")

SECTIONS = ("alerts", "budgets", "catalog", "clickhouse", "hop", "otlp", "prices")
_DOTTED_THOUSANDS = r"""(?m)^[^#\n]*?\b((?:max|above_input)_tokens *= *["']?\d+\.000["']?)"""


def settings_file() -> Path | None:
    """`$TURNMETER_SETTINGS`, or else the nearest settings file at or above the working directory."""
    if (named := os.environ.get("TURNMETER_SETTINGS")) is not None:
        return Path(named) if named else None
    for folder in (Path.cwd(), *Path.cwd().parents):
        own, project = folder / "turnmeter.toml", folder / "pyproject.toml"
        if own.is_file():
            return own
        if project.is_file() and b"turnmeter" in project.read_bytes().lower() and _read(project):
            return project
    return None


def section(name: str, kind: type[T], default: T) -> T:
    """One section of the settings, checked against `kind`."""
    path = settings_file()
    found = _read(path).get(name) if path else None
    if found is None:
        return default
    try:
        return msgspec.convert(found, kind, strict=False)
    except msgspec.ValidationError as error:
        hint = f"; begin each entry with [[{name}]]" if isinstance(default, list) and isinstance(found, dict) else ""
        raise TurnmeterError(f"{path}: in {name}: {error}{hint}") from None


def _read(path: Path) -> dict[str, Any]:
    import tomllib

    try:
        document = tomllib.loads(text := path.read_text(encoding="utf-8-sig"))
    except UnicodeError:
        raise TurnmeterError(f"{path}: this is not UTF-8; save the file as UTF-8") from None
    except (OSError, ValueError, RecursionError) as error:
        raise TurnmeterError(f"{path}: {error}") from None
    if path.name == "pyproject.toml" or "tool" in document:
        document = _our_table(path, document)
    if document and (dotted := re.search(_DOTTED_THOUSANDS, text)):
        raise TurnmeterError(f"{path}: {dotted[1]} is ambiguous; write the number of tokens with no dot")
    if unknown := sorted(document.keys() - SECTIONS):
        raise TurnmeterError(f"{path}: no setting is called {unknown[0]!r}; the sections are {', '.join(SECTIONS)}")
    return document


def _our_table(path: Path, document: dict[str, Any]) -> dict[str, Any]:
    """Settings that are nearly in the right place are refused: a budget must never be passed over in silence."""
    tools = document.get("tool", {})
    ours = tools.get("turnmeter", {}) if isinstance(tools, dict) else None
    if not isinstance(ours, dict):
        raise TurnmeterError(f"{path}: [tool.turnmeter] must be a table")
    misplaced = [name for name in document if name.lower() in ("turnmeter", "budgets", "prices")]
    misplaced += [f"tool.{name}" for name in tools if name.lower() == "turnmeter" != name]
    if misplaced:
        raise TurnmeterError(f"{path}: [{misplaced[0]}] is not read; in this file, settings go under [tool.turnmeter]")
    return ours
