"""Closed segments become Parquet, and small parts become larger ones.

Any step may be the last: a segment is deleted only after its events are in a part, and an event that is in both is
read once, by its id. One process packs at a time, under a lock on the segment directory. Readers share a lock on
the data directory, which only keeps superseded parts from being deleted under them.
"""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from itertools import chain
from pathlib import Path

import duckdb

from turnmeter.events.base import Event
from turnmeter.locks import locked
from turnmeter.segments import segment_directory
from turnmeter.store import parts, schema
from turnmeter.store.engine import Engine
from turnmeter.store.lines import Segment, segments
from turnmeter.store.ownership import make_directory
from turnmeter.store.staging import Staged, stage

_BATCH_BYTES = 256 * 2**20
_FULL_PART_BYTES = 12 * 2**20  # whoever reads next waits for a merge
_PARTS_TO_MERGE = 6


def packing_lock(root: Path, *, wait: bool = False) -> AbstractContextManager[bool]:
    return locked(segment_directory(root), wait=wait)


def pack_if_possible(engine: Engine, root: Path) -> None:
    """On a read-only or full disk, or beside another packer, reading goes on without."""
    if os.access(segment_directory(root), os.W_OK):
        with suppress(OSError, duckdb.IOException), packing_lock(root) as held:
            if held:
                pack(engine, root)


def pack(engine: Engine, root: Path) -> None:
    """Needs the packing lock."""
    # DuckDB writes one batch while Python reads the next.
    with ThreadPoolExecutor(1) as writer:
        writing = None
        for batch in _batches([segment for segment in segments(root) if segment.closed]):
            staged = stage(chain.from_iterable(segment.events() for segment in batch), engine.scratch)
            if writing:
                writing.result()
            writing = writer.submit(_store, engine, root, staged, batch)
        if writing:
            writing.result()
    for tag in schema.TYPES:
        _merge(engine, root, tag)
    if superseded := [part for tag in schema.TYPES for part in parts.superseded(root, tag)]:
        with locked(root) as unread:
            for part in superseded if unread else ():
                part.path.unlink()


def add(engine: Engine, root: Path, events: Iterable[Event]) -> int:
    """Store the events that are new, and count them. Needs the packing lock."""
    pending = {event.event_id for segment in segments(root) for event in segment.events() if event.event_id}
    return _store(engine, root, stage((event for event in events if event.event_id not in pending), engine.scratch))


def append(engine: Engine, root: Path, tag: str, select: str) -> int:
    """Store these rows as the next part, and count them. Needs the packing lock."""
    stored = parts.live(root, tag)
    number = stored[-1].last + 1 if stored else 1
    return parts.publish(engine, f"{select} ORDER BY started_at", parts.directory(root, tag), number, number)


def _store(engine: Engine, root: Path, staged: list[Staged], sources: Iterable[Segment] = ()) -> int:
    added = 0
    for each in staged:
        added += append(engine, root, each.tag, each.select_new(parts.live(root, each.tag)))
        each.path.unlink()
    for segment in sources:
        _retire(root, segment)
    return added


def _batches(closed: list[Segment]) -> Iterator[list[Segment]]:
    batch: list[Segment] = []
    size = 0
    for segment in closed:
        batch.append(segment)
        size += segment.path.stat().st_size
        if size >= _BATCH_BYTES or segment is closed[-1]:
            yield batch
            batch, size = [], 0


def _retire(root: Path, segment: Segment) -> None:
    if segment.has_unreadable_lines:  # perhaps a later release's, which can import them
        make_directory(root / "unreadable")
        segment.path.replace(root / "unreadable" / segment.path.name)
    else:
        segment.path.unlink()


def _merge(engine: Engine, root: Path, tag: str) -> None:
    """Merge the newest parts once they outweigh an older one, so that an event is rewritten only a few times."""
    stored = parts.live(root, tag)
    sizes = [part.path.stat().st_size for part in stored]
    for start in range(len(stored) - _PARTS_TO_MERGE + 1):
        if max(sizes[start:]) < _FULL_PART_BYTES and sizes[start] <= sum(sizes[start + 1 :]):
            select = f"SELECT * FROM {parts.relation(stored[start:])}"
            parts.publish(engine, select, parts.directory(root, tag), stored[start].first, stored[-1].last)
            return
