"""Times the MCP calls that a provider makes, by when their events arrive in its stream."""

import time
from weakref import WeakKeyDictionary

from turnmeter.events.base import TurnEvent
from turnmeter.events.calls import Call
from turnmeter.events.hops import TOOL_ERROR, RoundTrip
from turnmeter.recorder.hop_clocks import ms_since
from turnmeter.recorder.writer import writer
from turnmeter.wire.hosted import Ended, Started
from turnmeter.wire.reply import MAX_TOOL_CALLS, Reply, identifier, tool_name

_TURN_FIELDS = [name for name in TurnEvent.__struct_fields__ if name not in ("event_id", "run_id", "started_at")]


class _Waits:
    """The calls of one reply that have no result yet."""

    def __init__(self) -> None:
        self._open: dict[str | None, tuple[RoundTrip, float]] = {}
        self._count = 0

    def start(self, call: Call, mark: Started, now: float) -> None:
        if len(self._open) >= MAX_TOOL_CALLS:
            return
        trip = RoundTrip(
            started_at=round(time.time(), 6),
            tool=tool_name(mark.tool),
            server=identifier(mark.server and mark.server[:65]),
            provider=call.host or call.api,
            argument_chars=mark.argument_chars,
            **{name: getattr(call, name) for name in _TURN_FIELDS},
        )
        # The proxy and the hooks number a reply's calls alike, so that one seen by both counts once.
        self._count += 1
        trip.event_id = call.event_id and f"{call.event_id}.{self._count}"
        trip.proxy_event_id = call.proxy_event_id and f"{call.proxy_event_id}.{self._count}"
        for other, _ in self._open.values():
            trip.overlapped = other.overlapped = True
        self._open[mark.call_id] = trip, now

    def end(self, mark: Ended, now: float) -> None:
        if mark.call_id in self._open:
            trip, started = self._open.pop(mark.call_id)
            trip.client_ms = ms_since(started) if started < now else None  # in one chunk: the stream was buffered
            trip.result_chars, trip.error_type = mark.result_chars, TOOL_ERROR if mark.failed else None
            writer.write(trip)


_waits: WeakKeyDictionary[Reply, _Waits] = WeakKeyDictionary()


def take_marks(call: Call, reply: Reply) -> None:
    """Called just after the chunk that held them."""
    marks, reply.hosted_marks, now = reply.hosted_marks, (), time.monotonic()
    waits = _waits.setdefault(reply, _Waits())
    for mark in marks:
        if isinstance(mark, Started):
            waits.start(call, mark, now)
        else:
            waits.end(mark, now)
