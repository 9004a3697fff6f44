"""Sends the backlog as spans, and counts what can never be sent."""

from collections import deque
from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path
from time import time

from turnmeter import segments
from turnmeter.events.base import Event
from turnmeter.events.lines import decode_line
from turnmeter.events.turns import Gap
from turnmeter.otlp.names import SENDER_DONE_HEADER, SENDER_HEADER
from turnmeter.otlp.outgoing import SPANS_PER_REQUEST, request_of, span_of
from turnmeter.otlp.sending import Endpoint, NotAccepted
from turnmeter.recorder.export.backlog import MemoryBacklog, Progress, SegmentBacklog
from turnmeter.recorder.process import new_event_id, warn_once

_NOT_SENT = "not_sent"
# Gaps in the local record alone, since what could not be written is sent from memory.
_LOCAL_GAPS = ("disk_full", "read_only", "write_failed", "process_unwritable")


class Sender:
    def __init__(self, endpoint: Endpoint, resource: dict[str, object]) -> None:
        self._endpoint, self._resource = endpoint, resource
        # Only processes that would send the same request may send for each other.
        self._key = sha256(repr((endpoint.url, endpoint.headers, resource)).encode()).hexdigest()[:16]
        self._disk = self._backlog_in(segments.data_directory())
        self._memory = MemoryBacklog()
        self._losses: deque[Gap] = deque()
        self._overflowed = self._overflow_told = self._dropped = 0
        self._run_id = ""
        self._is_failing = False

    def _backlog_in(self, root: Path) -> SegmentBacklog:
        return SegmentBacklog(segments.unsent_directory(root) / self._key)

    def follow(self, segment: Path) -> None:
        disk = self._backlog_in(segment.parents[1])
        disk.add(segment)
        self._disk = disk

    def note(self, event: Event, in_segment: bool) -> None:
        self._run_id = event.run_id
        if not (in_segment and self._disk.current) and not self._memory.add(segments.encode_line(event)):
            self._overflowed += 1

    def send(self, *, heartbeat: bool = False, leaving: bool = False) -> None:
        """All that is waiting. Raises `NotAccepted` or `Busy` if some of it must wait longer."""
        size = 1 if self._is_failing else SPANS_PER_REQUEST  # an outage should cost the program little
        self._is_failing, disk, memory = True, self._disk, self._memory
        self._send_batches(memory.batches(size), memory.progress)
        with disk.claimed() as progress:
            self._send_batches(disk.batches(progress, size, leaving), progress)
            self._tell(progress, heartbeat, done=not disk.links())
        self._send_losses()
        self._tell(memory.progress, heartbeat, done=leaving or disk.current is not None)
        self._is_failing = False

    def accepted_requests(self) -> int:
        """Those of other processes too."""
        return self._memory.progress.requests + self._disk.saved_progress().requests

    def _send_batches(self, batches: Iterable[list[bytes]], progress: Progress) -> None:
        for lines in batches:
            read = [event for line in lines if (event := decode_line(line))]
            events = [event for event in read if not (isinstance(event, Gap) and event.reason in _LOCAL_GAPS)]
            self._run_id = events[-1].run_id if events else self._run_id
            try:
                rejected = self._post(events, progress) if events else 0
            except NotAccepted as failure:
                if not failure.is_batchs_fault:
                    raise
                rejected = len(events)
            self._lose(rejected + len(lines) - len(read))

    def _lose(self, count: int) -> None:
        if count:
            warn_once("otlp_dropped", f"some events cannot be sent to {self._endpoint.name}, which is told how many")
            self._dropped += count
            gap = Gap(started_at=time(), kind="lost", reason=_NOT_SENT, count=count)
            gap.event_id, gap.run_id = new_event_id(), self._run_id
            self._losses.append(gap)

    def _send_losses(self) -> None:
        """Each keeps its id until it is accepted, so that it counts once."""
        overflowed = self._overflowed
        self._lose(overflowed - self._overflow_told)
        self._overflow_told = overflowed
        while self._losses:
            self._post([self._losses[0]], self._memory.progress)
            self._losses.popleft()

    def _tell(self, progress: Progress, heartbeat: bool, done: bool) -> None:
        """So that `turnmeter serve` can tell a sender that is idle, or has finished, from one that was cut off."""
        if progress.tracked and (heartbeat or done):
            self._post([], progress, done)

    def _post(self, events: list[Event], progress: Progress, done: bool = False) -> int:
        body = request_of(
            list(map(span_of, events)), self._resource | {"turnmeter.dropped_spans": self._dropped or None}
        )
        accepted = self._endpoint.post(body, {SENDER_DONE_HEADER if done else SENDER_HEADER: progress.sender})
        progress.tracked, progress.requests = accepted.tracks_sender, progress.requests + 1
        return accepted.rejected_spans
