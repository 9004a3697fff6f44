"""Deletes the oldest packed events, and keeps every turn whole.

Parts are deleted or replaced one rename at a time, with packers and readers locked out. So wherever it is killed,
every event that was to stay is there, once. Writers are never held up: an open segment is left as it is.

A delivery from a log with no times starts at 0. It counts as no older than the file that it is stored in.
"""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from turnmeter.errors import TurnmeterError
from turnmeter.locks import locked
from turnmeter.segments import data_directory, segment_directory, unsent_directory
from turnmeter.store import local, opening, packing, parts, schema
from turnmeter.store.engine import Engine, connect
from turnmeter.store.lines import segments
from turnmeter.store.snapshot import Store, explained
from turnmeter.store.sql import literal

_WAIT_FOR_READERS_S = 60
_MOST_ROUNDS = 8  # a size is reached by estimate, and then checked
# Events that share a turn, or one of these, stay as long as the newest of them does.
_LINKS = {
    "message_id": "run_id || '/' || message_id",  # a log's ids may repeat across runs
    "delivery_id": "delivery_id",
    "trip_id": "trip_id",
}


@dataclass
class Pruned:
    events: int = 0
    before_s: float | None = None
    bytes_before: int = 0
    bytes_after: int = 0  # in a dry run, an estimate
    segment_bytes: int = 0  # not yet packed, and so out of reach


class _Cut(NamedTuple):
    part: parts.Part
    keep: str  # a condition on its rows
    rows: int
    kept: int


def prune(before_s: float | None, max_bytes: int | None, *, dry_run: bool = False, root: Path | None = None) -> Pruned:
    """Delete what began before a time, and then the oldest of the rest until the Parquet files fit a size."""
    root = root or data_directory()
    if not segment_directory(root).is_dir():
        raise TurnmeterError(f"There is no recorded data in {root}.")
    with explained():
        with connect() as engine:
            opening.pack(engine, root)
        with packing.packing_lock(root, wait=True) as held:
            if not held:
                raise TurnmeterError(f"Cannot lock {root}. Prune a directory on a local disk.")
            size = _size(root)
            pruned = Pruned(bytes_before=size, bytes_after=size)
            for _ in range(1 if dry_run else _MOST_ROUNDS):
                if not _prune_once(root, pruned, before_s, max_bytes, dry_run):
                    break
                if max_bytes is None or pruned.bytes_after <= max_bytes:
                    break
            pruned.segment_bytes = sum(segment.path.stat().st_size for segment in segments(root))
    if pruned.events and not dry_run:
        for link in unsent_directory(root).glob("*/*.jsonl"):  # or what was never sent would outlast its pruning
            with suppress(OSError):
                if link.stat().st_mtime < (pruned.before_s or 0):
                    link.unlink()
        with Store.open(root=root):  # so that the cache forgets them too
            pass
    return pruned


def _prune_once(root: Path, pruned: Pruned, before_s: float | None, max_bytes: int | None, dry_run: bool) -> bool:
    with connect() as engine:  # afresh, since it remembers the layout of the files that it has read
        stored = {tag: parts.live(root, tag) for tag in schema.TYPES}
        times = [before_s, None if max_bytes is None else _time_that_fits(engine, stored, max_bytes)]
        if (cutoff_s := max((each for each in times if each is not None), default=None)) is None:
            return False
        cuts = list(_cuts(engine, root, stored, cutoff_s))
        freed = sum(cut.part.path.stat().st_size * (1 - cut.kept / cut.rows) for cut in cuts)
        if not dry_run:
            _apply(engine, root, cuts)
    pruned.events += sum(cut.rows - cut.kept for cut in cuts)
    pruned.before_s, pruned.bytes_after = cutoff_s, pruned.bytes_before - round(freed) if dry_run else _size(root)
    return bool(cuts)


def _time_that_fits(engine: Engine, stored: dict[str, list[parts.Part]], max_bytes: int) -> float | None:
    """Each event is taken to weigh an equal share of its part, and to be as new as the newest of its turn."""
    if sum(part.path.stat().st_size for found in stored.values() for part in found) <= max_bytes:
        return None
    weights = [
        f"""SELECT {_root_turn(tag)} AS turn, coalesce(nullif(started_s, 0), {literal(_written_s(part))}) AS started_s,
            {part.path.stat().st_size} / count(*) OVER () AS bytes
        FROM ({schema.select(tag, [parts.relation([part])])})"""
        for tag, found in stored.items()
        for part in found
    ]
    # Aiming a little low allows for the room that a file takes however few its rows.
    [(latest_s,)] = engine.execute(f"""
        SELECT max(latest_s) FROM (
            SELECT latest_s, sum(bytes) OVER (ORDER BY latest_s DESC) AS bytes_since FROM (
                SELECT max(started_s) AS latest_s, sum(bytes) AS bytes FROM ({" UNION ALL ".join(weights)})
                GROUP BY turn, CASE WHEN turn IS NULL THEN started_s END
            )
        ) WHERE bytes_since > {max_bytes} * 0.95
    """)
    return math.nextafter(latest_s, math.inf)


def _cuts(engine: Engine, root: Path, stored: dict[str, list[parts.Part]], cutoff_s: float) -> Iterator[_Cut]:
    sources = local.sources(engine, root)
    events = {tag: f"({schema.select(tag, sources[tag])})" for tag in schema.TYPES}
    new = f"started_s >= {literal(cutoff_s)}"
    keep = dict.fromkeys(schema.TYPES, new)
    for link in ("turn_id", *_LINKS):
        linked = {tag: _LINKS.get(link) or _root_turn(tag) for tag in keep if link in schema.columns(tag)}
        if ids := [f"SELECT {id} AS id FROM {events[tag]} WHERE {keep[tag]}" for tag, id in linked.items()]:
            engine.execute(f"CREATE TABLE kept_{link}s AS SELECT DISTINCT id FROM ({' UNION ALL '.join(ids)})")
            keep |= {tag: f"({keep[tag]} OR {id} IN (FROM kept_{link}s))" for tag, id in linked.items()}
    # A catalog stays while a call refers to it. An amendment goes with its call, or it would stand in for it.
    calls = f"FROM {events['call']} WHERE coalesce({keep['call']}, false)"
    keep["catalog"] = f"({new} OR catalog_id IN (SELECT catalog_id {calls}))"
    keep["amendment"] = f"""CASE WHEN response_id IN (SELECT response_id FROM {events["call"]})
        THEN response_id IN (SELECT response_id {calls}) ELSE {new} END"""
    for tag, found in stored.items():
        if found:
            engine.execute(
                f"CREATE TABLE old_{tag} AS SELECT event_id FROM {events[tag]} WHERE NOT coalesce({keep[tag]}, false)"
            )
        for part in found:
            kept = f"event_id NOT IN (FROM old_{tag})"
            if _written_s(part) >= cutoff_s:
                kept += " OR started_at = 0"
            [counts] = engine.execute(f"SELECT count(*), count(*) FILTER ({kept}) FROM {parts.relation([part])}")
            if (cut := _Cut(part, kept, *counts)).kept < cut.rows:
                yield cut


def _apply(engine: Engine, root: Path, cuts: list[_Cut]) -> None:
    with _without_readers(root):
        # These would come back into use once the part that holds their events was gone.
        for part in (part for tag in schema.TYPES for part in parts.superseded(root, tag)):
            part.path.unlink()
        for cut in sorted(cuts, key=lambda cut: cut.kept):  # on a full disk, deleting makes room for rewriting
            first, last, path = cut.part
            if cut.kept:
                select = f"SELECT * FROM {parts.relation([cut.part])} WHERE {cut.keep} ORDER BY started_at"
                parts.publish(engine, select, path.parent, first, last)
            else:
                path.unlink()


@contextmanager
def _without_readers(root: Path) -> Iterator[None]:
    deadline = time.monotonic() + _WAIT_FOR_READERS_S
    while time.monotonic() < deadline:
        with locked(root) as held:
            if held:
                yield
                return
        time.sleep(0.01)
    raise TurnmeterError(f"Another command has been reading {root} for {_WAIT_FOR_READERS_S} s. Try again later.")


def _root_turn(tag: str) -> str:
    if "outer_turn_ids" in (names := schema.columns(tag)):
        return "root_turn_id"
    return "turn_id" if "turn_id" in names else "NULL"


def _written_s(part: parts.Part) -> float:
    """Unlike the time of modification, a copy or an archive cannot set this one back."""
    return part.path.stat().st_ctime


def _size(root: Path) -> int:
    return sum(part.path.stat().st_size for tag in schema.TYPES for part in parts.live(root, tag))
