"""Parquet files, a directory for each event type.

Parts are numbered as they are written, and a merged part is named for the range of numbers that it holds. A part
within another's range is superseded, so one rename switches every later reader from the old files to the new.
"""

import os
import re
import sys
from pathlib import Path
from typing import NamedTuple

from turnmeter.store.engine import PARQUET, Engine, parquet
from turnmeter.store.ownership import give_to_owner, make_directory
from turnmeter.store.sql import literal

_NAME = re.compile(r"(\d+)-(\d+)\.parquet")


class Part(NamedTuple):
    first: int
    last: int
    path: Path


def directory(root: Path, tag: str) -> Path:
    return root / "parquet" / tag


def live(root: Path, tag: str) -> list[Part]:
    """The parts to read, oldest first."""
    return _listing(root, tag)[0]


def superseded(root: Path, tag: str) -> list[Part]:
    return _listing(root, tag)[1]


def relation(parts: list[Part]) -> str:
    return parquet([part.path for part in parts], by_name=True)


def version(part: Part) -> str:
    """Pruning writes other events under the same name."""
    status = part.path.stat()
    return f"{name(part.path)}@{status.st_size}-{status.st_mtime_ns}"


def name(path: Path) -> str:
    return f"{path.parent.name}-{path.stem}"


def publish(engine: Engine, select: str, folder: Path, first: int, last: int) -> int:
    """Write the rows as a part that appears whole or not at all, and count them. Needs the packing lock."""
    make_directory(folder.parent)
    make_directory(folder)
    draft = folder / "draft"
    try:
        [(rows,)] = engine.execute(f"COPY ({select}) TO {literal(str(draft))} ({PARQUET})")
        if rows:
            draft.chmod(0o600)
            give_to_owner(draft)
            _sync(draft)
            draft.replace(folder / f"{first:08}-{last:08}.parquet")
            _sync(folder)  # the sources are deleted next, so this must outlast a power cut
    finally:
        draft.unlink(missing_ok=True)
    return int(rows)


def _listing(root: Path, tag: str) -> tuple[list[Part], list[Part]]:
    folder = directory(root, tag)
    names = os.listdir(folder) if folder.exists() else []  # not glob, which takes a forbidden folder for an empty one
    found = [Part(int(each[1]), int(each[2]), folder / each[0]) for each in map(_NAME.fullmatch, names) if each]
    current: list[Part] = []
    replaced: list[Part] = []
    for part in sorted(found, key=lambda part: (part.first, -part.last)):
        (replaced if current and part.last <= current[-1].last else current).append(part)
    return current, replaced


def _sync(path: Path) -> None:
    if sys.platform == "win32" and path.is_dir():  # there a directory cannot be opened, nor a read-only file synced
        return
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
