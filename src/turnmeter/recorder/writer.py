"""One synchronous append per event. A failure costs one warning and a counted loss, never the call."""

import errno
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import RLock
from typing import Protocol, TypeVar

from turnmeter import notes, segments
from turnmeter.events.base import Event
from turnmeter.events.turns import Gap
from turnmeter.recorder.clock import Clock
from turnmeter.recorder.process import new_event_id, warn_once
from turnmeter.recorder.sinks import FileSink, LoggingSink, Sink, StreamSink

E = TypeVar("E", bound=Event)

STREAMS = {"stdout": 1, "stderr": 2}

_SINKS = ("file", *STREAMS, "logging")
_CHECK_SECONDS = 1.0
_REPORT_LOSS_SECONDS = 60.0
_REASONS = {errno.ENOSPC: "disk_full", errno.EDQUOT: "disk_full", errno.EROFS: "read_only", errno.EACCES: "read_only"}


def chosen_sink(name: str | None = None) -> str:
    name = name or os.environ.get("TURNMETER_SINK") or "file"
    if name.lower() not in _SINKS:
        raise ValueError(f"the sink must be one of {', '.join(_SINKS)}, not {name!r}")
    return name.lower()


class Follower(Protocol):
    """The live exporter. It reads the segments, and so needs only the events that are in none."""

    def opened(self, segment: Path) -> None: ...

    def wrote(self, event: Event, in_segment: bool) -> None: ...


class Writer:
    def __init__(self, clock: Clock, lock: RLock) -> None:
        self._clock, self._lock = clock, lock
        self.recording = False
        self.run_id = ""
        self.follower: Follower | None = None
        self.segment_number = 0  # changes whenever what was written before may be read apart from what follows
        self._listeners: tuple[Callable[[Event], None], ...] = ()
        self._root = Path()
        self._sink, self._is_file = Sink(), False
        self._has_opened = False
        self._blocked: str | None = None
        self._lost: Counter[str] = Counter()
        self._next_check = self._next_loss_report = 0.0

    @property
    def root(self) -> Path:
        return self._root

    def start(self, directory: str | os.PathLike[str] | None = None, sink: str | None = None) -> None:
        """Nothing is created until there is an event to write."""
        sink = chosen_sink(sink)
        self.stop()
        self._root = Path(directory).absolute() if directory else segments.data_directory()
        self._is_file = sink == "file"
        if self._is_file:
            self._sink = FileSink(self._root, self._lock, self._opened)
        else:
            self._sink = StreamSink(STREAMS[sink], self._lock, self._opened) if sink in STREAMS else LoggingSink()
        self.run_id = os.environ.get(segments.RUN_ID_VARIABLE) or segments.new_run_id()
        self.recording = True

    def stop(self) -> None:
        with self._lock:
            self.report_losses()
            self.recording = False
            self.forget_segment()

    def report_losses(self) -> None:
        """Now, as there may be no later event."""
        with self._lock:
            if self.recording and self._lost:
                self._next_loss_report = 0
                self._check()
                if self._lost:
                    warn_once("lost", f"{self._lost.total()} events were lost, and no report will count them")
                    notes.tell(notes.UNRECORDED, "unwritable")

    def forget_segment(self) -> None:
        """Also called in a forked child, which must not hold its parent's segment open."""
        self._sink.close()
        self._has_opened, self._next_check = False, 0
        self.segment_number += 1
        self._lost.clear()

    def write(self, event: Event) -> None:
        if not self.recording:
            return
        event.event_id, event.run_id = event.event_id or new_event_id(), self.run_id
        if time.monotonic() >= self._next_check:
            with self._lock:
                self._check()
        if not (written := not self._blocked and self._append(event)):
            self.lose(self._blocked or "write_failed")
        if self.follower:
            self.follower.wrote(event, written and self._is_file)
        for listener in self._listeners:
            listener(event)

    @contextmanager
    def listening(self, kind: type[E], hear: Callable[[E], None]) -> Iterator[None]:
        """Hand over each event of this kind as it is written, until the block ends."""

        def listener(event: Event) -> None:
            if isinstance(event, kind):
                hear(event)

        self._listeners += (listener,)
        try:
            yield
        finally:
            self._listeners = tuple(each for each in self._listeners if each is not listener)

    def lose(self, reason: str) -> None:
        with self._lock:
            self._lost[reason] += 1
            self.segment_number += 1
        if reason != "internal_error":
            warn_once(reason, f"events are being lost, and counted; the program is unaffected ({self._root})")

    def internal_error(self, error: Exception) -> None:
        """Our own failure. Its message may quote the user's text, so only its type and place are told."""
        place = error.__traceback__
        while place and place.tb_next:
            place = place.tb_next
        where = f"{os.path.basename(place.tb_frame.f_code.co_filename)}:{place.tb_lineno}" if place else "unknown"
        warn_once(
            "internal_error", f"an event was lost to {type(error).__name__} at {where}; the program is unaffected"
        )
        self.lose("internal_error")

    def not_observed(self, reason: str, what: str) -> None:
        warn_once(reason, f"{what} cannot be observed: its calls are neither recorded nor held to budgets")
        self.write(Gap(started_at=self._clock.timestamp(), kind="not_observed", reason=reason))

    def _opened(self, segment: Path) -> None:
        self.segment_number += self._has_opened  # what was meant for the first segment goes into it
        self._has_opened = True
        if self.follower and self._is_file:
            self.follower.opened(segment)

    def _append(self, event: Event) -> bool:
        try:
            self._sink.append(segments.encode_line(event))
        except OSError as error:
            self._blocked = _reason(error)
            return False
        return True

    def _check(self) -> None:
        now = time.monotonic()
        try:
            self._sink.check()
            self._blocked = None
        except OSError as error:
            self._blocked = _reason(error)
        self._next_check = now + _CHECK_SECONDS
        if self._lost and (not self._blocked or now >= self._next_loss_report):
            self._next_loss_report = now + _REPORT_LOSS_SECONDS
            for reason, count in list(self._lost.items()):
                gap = Gap(started_at=self._clock.timestamp(), kind="lost", reason=reason, count=count)
                gap.event_id, gap.run_id = new_event_id(), self.run_id
                if self._report(gap):
                    del self._lost[reason]
                    if self.follower:
                        self.follower.wrote(gap, self._is_file and not self._blocked)

    def _report(self, gap: Gap) -> bool:
        if not self._is_file:
            return self._append(gap)
        if not self._blocked and self._append(gap):  # a quota shows only when a write fails
            return True
        try:
            segments.note_loss(self._root, gap)
        except OSError:
            return False
        return True


def _reason(error: OSError) -> str:
    return _REASONS.get(error.errno or 0, "write_failed")
