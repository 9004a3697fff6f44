"""Lines, read back as events."""

import operator
from functools import reduce

import msgspec

from turnmeter.events import EVENT_TYPES
from turnmeter.events.base import LINE_PREFIX, Event

LONGEST_LINE = 8 * 2**20
_LATEST_S = 2**37  # in the year 6325
_decoder = msgspec.json.Decoder(reduce(operator.or_, EVENT_TYPES))
_started_at = operator.attrgetter("started_at")


def decode_line(line: bytes) -> Event | None:
    """The event, or None if this release cannot read the line."""
    if not line.startswith(LINE_PREFIX) or len(line) > LONGEST_LINE:
        return None
    try:
        event: Event = _decoder.decode(line)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None
    return event if 0 <= event.started_at < _LATEST_S else None


def decode_sound(lines: list[bytes]) -> list[Event] | None:
    """What `decode_line` gives for each, in half the time, if none of them needs a closer look."""
    block = b"".join(lines)
    if (
        not block.endswith(b"\n")
        or len(block) > LONGEST_LINE
        or (b"\n" + block).count(b"\n" + LINE_PREFIX) < len(lines)
    ):
        return None
    try:
        events: list[Event] = _decoder.decode_lines(block)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None
    times = list(map(_started_at, events))
    return events if len(events) == len(lines) and min(times) >= 0 and max(times) < _LATEST_S else None
