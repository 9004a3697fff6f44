"""One synchronous append per event. A failure costs one warning and a counted loss, never the call."""

import errno
import os
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from threading import RLock
from typing import Literal, Protocol, get_args

from turnmeter import segments
from turnmeter.events.base import Event
from turnmeter.events.turns import Gap
from turnmeter.recorder.clock import Clock
from turnmeter.recorder.process import new_event_id, warn_once

Sink = Literal["file", "stdout", "stderr", "logging"]

_RESERVE_BYTES = 64 * 2**20  # or a twentieth of a small disk
_CHECK_SECONDS = 1.0
_REPORT_LOSS_SECONDS = 60.0
_REASONS = {errno.ENOSPC: "disk_full", errno.EDQUOT: "disk_full", errno.EROFS: "read_only", errno.EACCES: "read_only"}


class Follower(Protocol):
    """The live exporter. It reads the segments, and so needs only the events that are in none."""

    def opened(self, segment: Path) -> None: ...

    def wrote(self, event: Event, in_segment: bool) -> None: ...


class Writer:
    def __init__(self, clock: Clock, lock: RLock) -> None:
        self._clock, self._lock = clock, lock
        self.recording = False
        self.run_id = ""
        self.listeners: list[Callable[[Event], None]] = []
        self.follower: Follower | None = None
        self.segment_number = 0  # changes whenever what was written before may be read apart from what follows
        self._root = Path()
        self._sink: Sink = "file"
        self._descriptor = -1
        self._folder: int | None = None
        self._blocked: str | None = None
        self._torn = False
        self._lost: Counter[str] = Counter()
        self._next_check = self._next_loss_report = 0.0

    def start(self, directory: str | os.PathLike[str] | None = None, sink: str | None = None) -> None:
        """Nothing is created until there is an event to write."""
        sink = sink or os.environ.get("TURNMETER_SINK") or "file"
        chosen = [each for each in get_args(Sink) if each == sink.lower()]
        if not chosen:
            raise ValueError(f"the sink must be one of {', '.join(get_args(Sink))}, not {sink!r}")
        self.stop()
        self._sink = chosen[0]
        self._root = Path(directory).absolute() if directory else segments.data_directory()
        self.run_id = os.environ.get(segments.RUN_ID_VARIABLE) or segments.new_run_id()
        self.recording = True

    def stop(self) -> None:
        with self._lock:
            if self.recording and self._lost:
                self._next_loss_report = 0
                self._check()
                if self._lost:
                    warn_once("lost", f"{self._lost.total()} events were lost, and no report will count them")
            self.recording = False
            self.forget_segment()

    def forget_segment(self) -> None:
        """Also called in a forked child, which must not hold its parent's segment open."""
        if self._descriptor >= 0:
            os.close(self._descriptor)
        self._descriptor, self._next_check = -1, 0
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
            self.follower.wrote(event, written and self._sink == "file")
        for listener in self.listeners:
            listener(event)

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

    def _append(self, event: Event) -> bool:
        line = segments.encode_line(event)
        try:
            if self._sink == "file":
                written = os.write(self._descriptor, line)
            elif self._sink == "logging":
                written = _log(line)
            else:
                written = os.write(1 if self._sink == "stdout" else 2, line)
            if written == len(line):
                return True
            self._blocked = "disk_full"
        except OSError as error:
            self._blocked = _REASONS.get(error.errno or 0, "write_failed")
        self._torn = True
        return False

    def _check(self) -> None:
        now = time.monotonic()
        try:
            self._blocked = self._check_disk() if self._sink == "file" else None
        except OSError as error:
            self._blocked = _REASONS.get(error.errno or 0, "write_failed")
        self._next_check = now + _CHECK_SECONDS
        if self._lost and (not self._blocked or now >= self._next_loss_report):
            self._next_loss_report = now + _REPORT_LOSS_SECONDS
            for reason, count in list(self._lost.items()):
                gap = Gap(started_at=self._clock.timestamp(), kind="lost", reason=reason, count=count)
                gap.event_id, gap.run_id = new_event_id(), self.run_id
                if self._report(gap):
                    del self._lost[reason]
                    if self.follower:
                        self.follower.wrote(gap, self._sink == "file" and not self._blocked)

    def _report(self, gap: Gap) -> bool:
        if self._sink != "file":
            return self._append(gap)
        if not self._blocked and self._append(gap):  # a quota shows only when a write fails
            return True
        try:
            segments.note_loss(self._root, gap)
        except OSError:
            return False
        return True

    def _needs_another(self, segment: os.stat_result) -> bool:
        is_gone = segment.st_nlink == 0 or self._folder != _identity(self._root)
        return is_gone or segment.st_size >= segments.SEGMENT_BYTES or (self._torn and segment.st_size > 0)

    def _check_disk(self) -> str | None:
        state = os.fstat(self._descriptor) if self._descriptor >= 0 else None
        if state is None or self._needs_another(state):
            opened = segments.open_segment(self._root, self.follower.opened if self.follower else None)
            self._folder = _identity(self._root)
            if state is None:
                self._descriptor = opened
            else:  # swapped in place, so that threads need no lock to append
                os.dup2(opened, self._descriptor, inheritable=False)
                os.close(opened)
                self.segment_number += 1
        self._torn = False
        disk = os.fstatvfs(self._descriptor)
        reserve = min(_RESERVE_BYTES, disk.f_blocks * disk.f_frsize // 20)
        return "disk_full" if disk.f_bavail * disk.f_frsize < reserve else None


def _identity(root: Path) -> int | None:
    """Changes when the data directory is moved away, as by a rotation."""
    try:
        return segments.segment_directory(root).stat().st_ino
    except FileNotFoundError:
        return None


def _log(line: bytes) -> int:
    import logging

    logger = logging.getLogger("turnmeter.events")
    handle = logger.handle if logger.hasHandlers() else logging.StreamHandler().handle
    handle(logger.makeRecord(logger.name, logging.INFO, __file__, 0, line[:-1].decode(), (), None))
    return len(line)
