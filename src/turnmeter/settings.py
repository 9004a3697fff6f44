"""Settings, from `turnmeter.toml` or `[tool.turnmeter]` in `pyproject.toml`. Each feature types its own section."""

import os
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from turnmeter.errors import TurnmeterError

T = TypeVar("T")

SECTIONS = ("alerts", "budgets", "catalog", "clickhouse", "hop", "otlp", "prices")


def settings_file() -> Path | None:
    """`$TURNMETER_SETTINGS`, or else the nearest settings file at or above the working directory."""
    if (named := os.environ.get("TURNMETER_SETTINGS")) is not None:
        return Path(named) if named else None
    for folder in (Path.cwd(), *Path.cwd().parents):
        own, project = folder / "turnmeter.toml", folder / "pyproject.toml"
        if own.is_file():
            return own
        if project.is_file() and b"turnmeter" in project.read_bytes() and _read(project):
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
        raise TurnmeterError(f"{path}: in {name}: {error}") from None


def _read(path: Path) -> dict[str, Any]:
    import tomllib

    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise TurnmeterError(f"{path}: {error}") from None
    if path.name == "pyproject.toml" or "tool" in document:
        document = document.get("tool", {}).get("turnmeter", {})
    if unknown := sorted(document.keys() - SECTIONS):
        raise TurnmeterError(f"{path}: no setting is called {unknown[0]!r}; the sections are {', '.join(SECTIONS)}")
    return document
