"""Segments, read back as events."""

from collections.abc import Iterator
from pathlib import Path

from turnmeter.events.base import LINE_PREFIX, Event
from turnmeter.events.lines import decode_line, decode_sound
from turnmeter.events.turns import Gap
from turnmeter.segments import is_closed, noted_loss, segment_directory

_BLOCK_BYTES = 2**18


class Segment:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.closed = is_closed(path)
        self.has_unreadable_lines = False

    def events(self) -> Iterator[Event]:
        """Every event, with a gap in place of each line that is torn or unreadable."""
        if loss := noted_loss(self.path):
            yield loss
        try:
            file = self.path.open("rb")
        except FileNotFoundError:  # packed since it was listed
            return
        with file:
            previous, number = None, 0
            while lines := file.readlines(_BLOCK_BYTES):
                if events := decode_sound(lines):
                    yield from events
                    previous, number = events[-1], number + len(lines)
                    continue
                for line in lines:
                    if not line.endswith(b"\n") and not self.closed:
                        return  # still being written
                    event = decode_line(line)
                    if event is None and line.strip():
                        # A write that was cut short leaves its stump in front of the next line.
                        event = decode_line(line[max(line.rfind(LINE_PREFIX), 0) :])
                        torn = event is not None or not line.endswith(b"\n")
                        self.has_unreadable_lines |= not torn
                        yield self._gap(number, "torn_line" if torn else "unreadable_line", event or previous)
                    if event is not None:
                        yield (previous := event)
                    number += 1

    def _gap(self, number: int, reason: str, neighbour: Event | None) -> Gap:
        """The same on every reading, so that it is counted once."""
        opened_ns = self.path.stem.partition("-")[0]
        opened_s = int(opened_ns) / 1e9 if opened_ns.isdecimal() and len(opened_ns) < 20 else 0.0
        return Gap(
            event_id=f"{self.path.stem}:{number}",
            run_id=neighbour.run_id if neighbour else "",
            started_at=neighbour.started_at if neighbour else opened_s,
            kind="lost",
            reason=reason,
        )


def segments(root: Path) -> list[Segment]:
    return [Segment(path) for path in sorted(segment_directory(root).glob("*.jsonl"))]
