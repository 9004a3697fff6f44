"""Times the MCP calls that a provider makes, by when their events arrive in its stream."""

from turnmeter.events.calls import Call
from turnmeter.events.hops import TOOL_ERROR, RoundTrip
from turnmeter.recorder.clock import Clock, ms_between
from turnmeter.recorder.writer import Writer
from turnmeter.wire.hosted import Ended, Started
from turnmeter.wire.reply import MAX_TOOL_CALLS, Reply, identifier, tool_name


class HostedCalls:
    """Those of one reply that have no result yet."""

    def __init__(self, call: Call, writer: Writer, clock: Clock) -> None:
        self._call, self._writer, self._clock = call, writer, clock
        self._open: dict[str | None, tuple[RoundTrip, float]] = {}
        self._count = 0

    def take_marks(self, reply: Reply) -> None:
        """Called just after the chunk that held them."""
        marks, reply.hosted_marks, now = reply.hosted_marks, (), self._clock.monotonic()
        for mark in marks:
            if isinstance(mark, Started):
                self._start(self._call, mark, now)
            else:
                self._end(mark, now)

    def _start(self, call: Call, mark: Started, now: float) -> None:
        if len(self._open) >= MAX_TOOL_CALLS:
            return
        trip = RoundTrip(
            started_at=self._clock.timestamp(),
            tool=tool_name(mark.tool),
            server=identifier(mark.server),
            provider=call.host or call.api,
            argument_chars=mark.argument_chars,
            **call.turn_fields(),
        )
        # The proxy and the hooks number a reply's calls alike, so that one seen by both counts once.
        self._count += 1
        trip.event_id = call.event_id and f"{call.event_id}.{self._count}"
        trip.proxy_event_id = call.proxy_event_id and f"{call.proxy_event_id}.{self._count}"
        for other, _ in self._open.values():
            trip.overlapped = other.overlapped = True
        self._open[mark.call_id] = trip, now

    def _end(self, mark: Ended, now: float) -> None:
        if mark.call_id in self._open:
            trip, started = self._open.pop(mark.call_id)
            trip.client_ms = ms_between(started, now) if started < now else None  # or it came in one buffered chunk
            trip.result_chars, trip.error_type = mark.result_chars, TOOL_ERROR if mark.failed else None
            self._writer.write(trip)
