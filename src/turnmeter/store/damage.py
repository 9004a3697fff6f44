"""Parquet parts that cannot be read. Each costs its own events, and is told of until someone deals with it."""

import os
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import duckdb

from turnmeter.store import parts, schema
from turnmeter.store.engine import Engine, is_whole
from turnmeter.store.ownership import make_directory

_SET_ASIDE = re.compile(r"\w+\.\d+-\d+\.\d+\.(?:(\d+)-events\.)?parquet")


class Damaged(NamedTuple):
    path: Path
    events: int | None  # unknown if no census of it is left


def find(engine: Engine, root: Path) -> list[Path]:
    """Read every part to its last byte."""
    return [part.path for tag in schema.TYPES for part in parts.live(root, tag) if not _reads(engine, part)]


def set_aside(root: Path, damaged: Damaged) -> None:
    """Out of the way of packing, pruning and shipping. Needs the packing lock."""
    count = "" if damaged.events is None else f"{damaged.events}-events."
    name = f"{damaged.path.parent.name}.{damaged.path.stem}.{time.time_ns()}.{count}parquet"
    make_directory(root / "unreadable")
    damaged.path.rename(root / "unreadable" / name)


def already_set_aside(root: Path) -> list[Damaged]:
    with suppress(OSError):
        found = filter(None, map(_SET_ASIDE.fullmatch, sorted(os.listdir(root / "unreadable"))))
        return [Damaged(root / "unreadable" / name[0], int(name[1]) if name[1] else None) for name in found]
    return []


def _reads(engine: Engine, part: parts.Part) -> bool:
    part.path.open("rb").close()  # a file that we may not read is not damaged
    if not is_whole(part.path):
        return False
    try:
        engine.execute(f"SELECT max(hash(COLUMNS(*))), max(event_id), max(started_at) FROM {parts.relation([part])}")
    except (duckdb.OutOfMemoryException, duckdb.InterruptException):
        raise
    except (duckdb.Error, UnicodeError):
        return False
    return True
