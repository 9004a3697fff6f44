"""Settings, from `turnmeter.toml` or `[tool.turnmeter]` in `pyproject.toml`. Each feature types its own section."""

import os
import re
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from turnmeter.errors import TurnmeterError

T = TypeVar("T")

SECTIONS = ("alerts", "budget_store", "budgets", "catalog", "clickhouse", "hop", "otlp", "prices")
_COUNTS = "max_calls|max_tokens|above_input_tokens|goal|latency_budget_ms"
_DOTTED_THOUSANDS = rf"""(?m)^[^#\n]*?\b((?:{_COUNTS}) *= *["']?\d+\.000["']?)"""
_PASTED = {"\xa0": "a no-break space", "\u201c": "curly quotes", "\u2018": "curly quotes", "```": "a code fence"}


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


def section(name: str, kind: type[T], default: T, examples: dict[str, str] | None = None) -> T:
    """One section of the settings, checked against `kind`. `examples` show how to write a key that is at fault."""
    path = settings_file()
    found = _read(path).get(name) if path else None
    if found is None:
        return default
    try:
        return msgspec.convert(found, kind, strict=False)
    except msgspec.ValidationError as error:
        hint = f"; begin each entry with [[{name}]]" if isinstance(default, list) and isinstance(found, dict) else ""
        if (key := re.search(r"at `\$[^.]*\.(\w+)", str(error))) and examples and key[1] in examples:
            hint = f"; write it as {examples[key[1]]}"
        raise TurnmeterError(f"{path}: in {name}: {error}{hint}") from None


def _read(path: Path) -> dict[str, Any]:
    import tomllib

    try:
        document = tomllib.loads(text := path.read_text(encoding="utf-8-sig"))
    except UnicodeError:
        raise TurnmeterError(f"{path}: this is not UTF-8; save the file as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise TurnmeterError(f"{path}: {error}{_pasted(text, error)}") from None
    except (OSError, ValueError, RecursionError) as error:
        raise TurnmeterError(f"{path}: {error}") from None
    if path.name == "pyproject.toml" or "tool" in document:
        document = _our_table(path, document)
    if document and (dotted := re.search(_DOTTED_THOUSANDS, text)):
        raise TurnmeterError(f"{path}: {dotted[1]} is ambiguous; write a whole number with no dot")
    if unknown := sorted(document.keys() - SECTIONS):
        raise TurnmeterError(f"{path}: no setting is called {unknown[0]!r}; the sections are {', '.join(SECTIONS)}")
    return document


def _pasted(text: str, error: Exception) -> str:
    """What a web page or a word processor left on the line that is at fault."""
    number = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(number[1]) - 1] if number else ""
    return next((f"; the line holds {name}" for mark, name in _PASTED.items() if mark in line), "")


def _our_table(path: Path, document: dict[str, Any]) -> dict[str, Any]:
    """Settings that are nearly in the right place are refused: a budget must never be passed over in silence."""
    tools = document.get("tool", {})
    ours = tools.get("turnmeter", {}) if isinstance(tools, dict) else None
    if not isinstance(ours, dict):
        raise TurnmeterError(f"{path}: [tool.turnmeter] must be a table")
    meant_for_us = ("budget_store", "budgets", "prices") if path.name == "pyproject.toml" else SECTIONS
    misplaced = [name for name in document if name.lower() in ("turnmeter", *meant_for_us)]
    misplaced += [f"tool.{name}" for name in tools if name.lower() == "turnmeter" != name]
    if misplaced:
        raise TurnmeterError(f"{path}: [{misplaced[0]}] is not read; in this file, settings go under [tool.turnmeter]")
    return ours
