"""The caller's clock on an MCP call."""

import os
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from msgspec import Struct, ValidationError, convert

from turnmeter.events.hops import Ms, RoundTrip
from turnmeter.recorder.clock import timestamp
from turnmeter.recorder.context import working_turn
from turnmeter.recorder.hops.clocks import META_KEY, measure_result, meta_of, ms_since
from turnmeter.recorder.tool_runs import chars
from turnmeter.wire.reply import identifier, tool_name

probing: ContextVar[bool] = ContextVar("turnmeter.probing", default=False)

_SERVER_TIMING = re.compile(r'(?:^|,)\s*mcp-(request|handler)\s*;(?:[^,]*?;)?\s*dur\s*=\s*"?([\d.e+-]+)', re.IGNORECASE)


class _Clocks(Struct):
    request_ms: Ms | None = None
    handler_ms: Ms | None = None


class Calling:
    """`params` is the request to send: the caller's own, with an id in `_meta`."""

    def __init__(self, params: Mapping[str, Any], server: str | None) -> None:
        self.trip = trip = RoundTrip(
            started_at=timestamp(),
            tool=tool_name(str(params.get("name"))),
            trip_id=os.urandom(8).hex(),
            server=identifier(server),
            argument_chars=chars(params.get("arguments")),
            probe=probing.get(),
        )
        turn, agent = working_turn()
        if turn:
            turn.stamp(trip, agent)
        self.params = {**params, "_meta": {**meta_of(params), META_KEY: trip.trip_id}}
        self._started = time.monotonic()

    def read_server_timing(self, header: str) -> None:
        self._take_clocks({f"{clock.lower()}_ms": ms for clock, ms in _SERVER_TIMING.findall(header[:8192])})

    def answered(self, result: dict[str, Any]) -> None:
        """Takes the server's clocks out of the result, so that the program gets what it would without us."""
        self.trip.client_ms = ms_since(self._started)
        measure_result(self.trip, result)
        if META_KEY in (meta := meta_of(result)):
            self._take_clocks(meta.pop(META_KEY))
            if not meta:
                del result["_meta"]

    def failed(self, error: BaseException) -> None:
        self.trip.client_ms, self.trip.error_type = ms_since(self._started), type(error).__name__

    def _take_clocks(self, sent: object) -> None:
        with suppress(ValidationError):  # then the hop is unknown
            clocks = convert(sent, _Clocks, strict=False)
            if self.trip.request_ms is None:  # a header is written later than `_meta`, so it is the fuller figure
                self.trip.request_ms = clocks.request_ms
            if self.trip.handler_ms is None:
                self.trip.handler_ms = clocks.handler_ms
