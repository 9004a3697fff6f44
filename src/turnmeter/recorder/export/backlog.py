"""The events that an endpoint has yet to accept: in the segments, or in memory if they could not be written to one."""

import os
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import msgspec

from turnmeter.locks import locked
from turnmeter.otlp.outgoing import SPANS_PER_REQUEST
from turnmeter.segments import is_closed

_MOST_IN_MEMORY = 20_000  # events, of under a kilobyte each


class Progress(msgspec.Struct):
    sender: str = msgspec.field(default_factory=lambda: os.urandom(8).hex())
    tracked: bool = False  # the endpoint expects to hear from this sender until it is done
    requests: int = 0  # that the endpoint has accepted
    sent_bytes: dict[str, int] = {}  # of each segment


class Busy(Exception):
    """Another process is sending."""


class SegmentBacklog:
    """A folder of hard links to segments, so that packing takes nothing that is unsent.

    The processes of a data directory share it, and one at a time sends for all. So what a dead worker left is sent too.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.current: Path | None = None  # the link to the segment that this process writes

    def add(self, segment: Path) -> None:
        self.current = None
        with suppress(OSError):  # as on a file system with no hard links
            for folder in (self._folder.parent, self._folder):
                folder.mkdir(mode=0o700, exist_ok=True)
            (link := self._folder / segment.name).hardlink_to(segment)
            self.current = link

    def links(self) -> list[Path]:
        return sorted(self._folder.glob("*.jsonl"))

    def saved_progress(self) -> Progress:
        try:
            return msgspec.json.decode((self._folder / "progress").read_bytes(), type=Progress)
        except (OSError, msgspec.DecodeError):
            return Progress()

    @contextmanager
    def claimed(self) -> Iterator[Progress]:
        if not self._folder.is_dir():
            yield Progress()
            return
        with locked(self._folder) as held:
            if not held:
                raise Busy
            progress = self.saved_progress()
            try:
                yield progress
            finally:
                self._save(progress)

    def batches(self, progress: Progress, first_size: int, leaving: bool) -> Iterator[list[bytes]]:
        """A batch is taken as sent when the next is asked for. If `leaving`, this process writes no more segments."""
        size = first_size
        while True:
            lines: list[bytes] = []
            ends: dict[Path, _End] = {}
            for link in self.links():
                if len(lines) < size:
                    is_over = leaving and link == self.current
                    ends[link] = _read(link, progress.sent_bytes.get(link.name, 0), lines, size, is_over)
            if lines:
                yield lines
            for link, end in ends.items():
                progress.sent_bytes[link.name] = end.offset
                if end.is_last:
                    self._remove(link, progress)
            if len(lines) < size:
                return
            self._save(progress)
            size = SPANS_PER_REQUEST

    def _remove(self, link: Path, progress: Progress) -> None:
        if link == self.current:
            self.current = None
        with suppress(PermissionError):  # Windows deletes no file that is open
            link.unlink(missing_ok=True)
            del progress.sent_bytes[link.name]

    def _save(self, progress: Progress) -> None:
        """Written over in place, which needs no room on a full disk. JSON allows the padding."""
        with open(os.open(self._folder / "progress", os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.write(msgspec.json.encode(progress).ljust(os.fstat(file.fileno()).st_size))


class _End(NamedTuple):
    offset: int
    is_last: bool


def _read(link: Path, offset: int, lines: list[bytes], size: int, is_over: bool) -> _End:
    """Fill `lines` up to `size` from one segment."""
    closed = is_closed(link)
    with link.open("rb") as file:
        file.seek(offset)
        for line in islice(file, size - len(lines)):
            if not (closed or line.endswith(b"\n")):  # still being written
                return _End(offset, False)
            lines.append(line)
            offset += len(line)
    return _End(offset, (closed or is_over) and len(lines) < size)


class MemoryBacklog:
    """For a read-only or full disk, and the sinks that are no file."""

    def __init__(self) -> None:
        self.progress = Progress()
        self.lines: deque[bytes] = deque()

    def add(self, line: bytes) -> bool:
        if has_room := len(self.lines) < _MOST_IN_MEMORY:
            self.lines.append(line)
        return has_room

    def batches(self, first_size: int) -> Iterator[list[bytes]]:
        """A batch is taken as sent when the next is asked for."""
        size = first_size
        while lines := [self.lines[n] for n in range(min(size, len(self.lines)))]:
            yield lines
            for _ in lines:
                self.lines.popleft()
            if len(lines) < size:
                return
            size = SPANS_PER_REQUEST
