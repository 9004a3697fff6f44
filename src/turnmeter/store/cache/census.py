"""Which minutes' events changed.

A source's census has, for each minute, a count of its events and a sum of their ids' hashes. The censuses of the
sources that came, less those of the sources that went, leave the minutes that changed. So packing, which only moves
events, changes nothing, and importing, pruning and damage need no rule of their own.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from turnmeter.store import schema
from turnmeter.store.cache.files import Counted, Files
from turnmeter.store.scope import Scope

SLICED = ("call", "turn", "tool_run", "breach")  # the types that facts are made of
CORRECTION = "correction"  # stands for the type of a table that changes such events
_COUNTED = (*SLICED, CORRECTION)


class Census(NamedTuple):
    minutes: list[int]  # in order
    events: list[int]
    digests: list[int]


class Change(NamedTuple):
    minutes: set[int]
    shrank: set[int]  # those that lost events


def take(files: Files, scope: Scope, version: str, tag: str, select: str) -> Counted:
    columns = schema.columns(tag) if tag in SLICED else {}
    rows = scope.fetch(f"""
        SELECT
            CAST(floor(started_s / 60) AS BIGINT) AS minute, count(*) AS events, sum(hash(event_id) >> 40) AS digest,
            {"count(span_id)" if "span_id" in columns else "0"} AS spans,
            {"count(CASE WHEN proxy_event_id IS NOT NULL OR source = 'proxy' THEN 1 END)" if tag == "call" else "0"}
                AS proxied,
            {"count(CASE WHEN source = 'logs' THEN 1 END)" if tag == "call" else "0"} AS logged
        FROM ({select}) AS counted
        GROUP BY 1
        ORDER BY 1
    """).rows
    census = Census(*([row[key] for row in rows] for key in ("minute", "events", "digest")))
    if tag in _COUNTED:
        files.write(f"{version}.census", msgspec.msgpack.encode(census))
    events, spans, proxied, logged = (sum(row[key] for row in rows) for key in ("events", "spans", "proxied", "logged"))
    first, last = (census.minutes[0], census.minutes[-1]) if rows else (0, -1)
    return Counted(tag, events, first, last, spans > 0, proxied > 0, logged)


def change(files: Files, before: dict[str, Counted], after: dict[str, Counted]) -> Change:
    events: Counter[int] = Counter()
    digests: Counter[int] = Counter()
    for sign, these, others in ((1, after, before), (-1, before, after)):
        for version in these.keys() - others.keys():
            tag = these[version].tag
            for minute, count, digest in zip(*_read(files, version), strict=True) if tag in _COUNTED else ():
                # A correction carries the id of the call that it is about, and must not cancel out with it.
                digests[minute] += sign * (digest + count) * (3 if tag == CORRECTION else 1)
                events[minute] += sign * count * (tag != CORRECTION)
    shrank = {minute for minute, count in events.items() if count < 0}
    return Change({minute for minute, digest in digests.items() if digest or events[minute]}, shrank)


def sizes(files: Files, sources: dict[str, Counted], start: int, end: int) -> dict[int, int]:
    """How many events each minute has, from the start to before the end."""
    events: Counter[int] = Counter()
    for version in _overlapping(sources, start, end):
        minutes, counts, _ = _read(files, version)
        inside = slice(bisect_left(minutes, start), bisect_left(minutes, end))
        events.update(dict(zip(minutes[inside], counts[inside], strict=True)))
    return events


def _overlapping(sources: dict[str, Counted], start: int, end: int) -> Iterable[str]:
    for version, counted in sources.items():
        if counted.tag in _COUNTED and counted.first_minute < end and counted.last_minute >= start:
            yield version


def _read(files: Files, version: str) -> Census:
    return msgspec.msgpack.decode(files.path(f"{version}.census").read_bytes(), type=Census)
