"""How time is cut into slices: small ones at the end, where new events come, and larger ones before.

No answer depends on where the cuts fall.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import groupby, pairwise
from typing import NamedTuple

from msgspec import Struct

NO_END = 2**32  # in minutes, later than any event
SMALLEST, LARGEST = 4000, 300_000  # events in a slice, which may grow to twice its size before it is cut
_TO_MERGE, _TO_BUNDLE = 4, 4
_MOST_SPANS = 8  # in one condition

Spans = list[tuple[int, int]]  # of minutes, in order; each holds its start and not its end
ALL_TIME = [(0, NO_END)]


class Slice(Struct, array_like=True):
    id: int
    start: int  # a minute since the Unix epoch
    end: int  # not included
    events: int
    batch: str = ""  # the slices that were built together share their files
    bundle: str = ""  # and many batches may share a copy of their small ones
    from_s: float = 0  # its turns reach so far back and forth
    to_s: float = 0
    models: list[str] = []


class Gap(NamedTuple):
    """Time for which slices must be built."""

    start: int
    end: int
    events_after: int


def touching(slices: list[Slice], minutes: Iterable[int], ahead: int = 0) -> set[int]:
    """The ids of the slices that hold one of these minutes, or a minute so far after one."""
    ordered = sorted(minutes)
    return {each.id for each in slices if bisect_left(ordered, each.start - ahead) < bisect_left(ordered, each.end)}


def undersized(slices: list[Slice]) -> set[int]:
    """Neighbours that were once near the end, and should by now be one."""
    found: set[int] = set()
    after = 0
    for last in range(len(slices) - 1, _TO_MERGE - 2, -1):
        group = slices[last - _TO_MERGE + 1 : last + 1]
        if sum(each.events for each in group) <= _size(after):
            found.update(each.id for each in group)
        after += slices[last].events
    return found


def to_bundle(slices: list[Slice]) -> list[Slice]:
    """Whole batches, so that no row is read from both a batch's file and a bundle."""
    full = {each.batch for each in slices if each.events >= LARGEST and not each.bundle}
    return [each for each in slices if each.batch in full] if len(full) >= _TO_BUNDLE else []


def gaps(slices: list[Slice], outdated: Collection[int]) -> Iterator[Gap]:
    after = sum(each.events for each in slices)
    if not slices:
        yield Gap(0, NO_END, 0)
    for is_outdated, neighbours in groupby(slices, lambda each: each.id in outdated):
        group = list(neighbours)
        after -= sum(each.events for each in group)
        if is_outdated:
            yield Gap(group[0].start, group[-1].end, after)


def cut(gap: Gap, sizes: Mapping[int, int], last_id: int) -> list[list[Slice]]:
    """New slices for a gap, in the batches in which to build them."""
    left, after, events, end = sum(sizes.values()), gap.events_after, 0, gap.end
    pieces = []
    for minute in sorted(sizes, reverse=True):
        events, left = events + sizes[minute], left - sizes[minute]
        if min(events, left) >= _size(after):
            pieces.append((minute, end, events))
            after, events, end = after + events, 0, minute
    pieces.append((gap.start, end, events))
    batches: list[list[Slice]] = []
    for id, (start, end, events) in enumerate(reversed(pieces), last_id + 1):
        if not batches or sum(each.events for each in batches[-1]) + events > LARGEST:
            batches.append([])
        batches[-1].append(Slice(id, start, end, events))
    return batches


def _size(events_after: int) -> int:
    return min(max(events_after, SMALLEST), LARGEST)


def spans_of(minutes: Iterable[int], beside: Iterable[tuple[int, int]] = (), most: int = _MOST_SPANS) -> Spans:
    """A few spans that cover these minutes and spans, and as little else as they can."""
    joined: Spans = []
    for start, end in sorted([*((minute, minute + 1) for minute in minutes), *beside]):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(joined[-1][1], end)
        else:
            joined.append((start, end))
    between = [(before[1], after[0]) for before, after in pairwise(joined)]
    widest = sorted(sorted(between, key=lambda gap: gap[0] - gap[1])[: most - 1])
    edges = [joined[0][0], *(edge for gap in widest for edge in gap), joined[-1][1]] if joined else []
    return list(zip(edges[::2], edges[1::2], strict=True))


def overlap(spans: Spans, first_minute: int, last_minute: int) -> bool:
    later = bisect_right(spans, first_minute, key=lambda span: span[1])
    return later < len(spans) and spans[later][0] <= last_minute


def within(spans: Spans, column: str = "started_s", per_minute: int = 60) -> str:
    """The condition in SQL. Its hull stands apart, where every engine can use it to skip files."""

    def between(start: int, end: int) -> str:
        return f"{column} >= {start * per_minute} AND {column} < {end * per_minute}"

    if len(spans) < 2:
        return between(*spans[0]) if spans else "false"
    return f"{between(spans[0][0], spans[-1][1])} AND ({' OR '.join(f'({between(*span)})' for span in spans)})"


def are(some: list[Slice]) -> str:
    """The condition that a row belongs to one of these slices."""
    ids = spans_of([], [(each.id, each.id + 1) for each in some], most=len(some))
    return within(ids, "slice", 1)


def time_of(some: list[Slice]) -> Spans:
    return spans_of([], [(each.start, each.end) for each in some])


def slice_at(some: list[Slice], column: str = "started_s", per_minute: int = 60) -> str:
    """The id of the slice that holds a row, in SQL. It is 0 for any other slice."""
    cases = (f"WHEN {within([(each.start, each.end)], column, per_minute)} THEN {each.id}" for each in some)
    return f"CASE {' '.join(cases) or 'WHEN false THEN 0'} ELSE 0 END"
