"""The server's two clocks: one from the request's arrival, and one around the handler."""

import time
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

from turnmeter.events.hops import Served, Traffic, trip_id
from turnmeter.recorder.clock import timestamp
from turnmeter.recorder.hops.clocks import META_KEY, measure_result, meta_of, ms_since, record
from turnmeter.recorder.process import warn_once
from turnmeter.recorder.tool_runs import chars
from turnmeter.wire.reply import tool_name

AsgiScope = MutableMapping[str, Any]
IsOwn = Callable[[AsgiScope], bool | None]

ARRIVAL_KEY = "turnmeter.arrival"  # in the ASGI scope


class Arrival:
    """One HTTP request. Its clock stops at the first body that follows the tool's result."""

    claimed = False  # the MCP SDK took it up as a tool call
    _closed = False
    _answered: Served | None = None

    def __init__(self, is_own: IsOwn | None) -> None:
        self.started_at, self.started = timestamp(), time.monotonic()
        self.is_own = is_own

    def traffic(self, scope: AsgiScope) -> Traffic:
        """Only a plain yes makes a caller ours: a token or a coroutine is truthy too."""
        try:
            verdict = self.is_own(scope) if self.is_own else None
        except Exception as error:
            warn_once("own_failed", f"the `own` predicate raised {type(error).__name__}; such calls are unclassified")
            return "unclassified"
        if verdict is not None and not isinstance(verdict, bool):
            warn_once("own_not_bool", "the `own` predicate must return True, False or None; calls are unclassified")
        return "own" if verdict is True else "third_party" if verdict is False else "unclassified"

    def answer(self, served: Served) -> None:
        self._answered = served
        if self._closed:  # the caller left, or the result goes out on another request's stream
            self.sending()

    def sending(self) -> None:
        served, self._answered = self._answered, None
        if served:
            served.request_ms = ms_since(self.started)
            record(served)

    def close(self) -> None:
        self._closed = True
        self.sending()


class Serving:
    """One tool call. With no HTTP `scope` the caller is the process that started this one, and so is ours."""

    def __init__(self, params: Mapping[str, Any], scope: AsgiScope | None) -> None:
        self._arrival: Arrival | None = scope.get(ARRIVAL_KEY) if scope else None
        self.served = Served(
            started_at=self._arrival.started_at if self._arrival else timestamp(),
            tool=tool_name(str(params.get("name"))),
            trip_id=trip_id(meta_of(params).get(META_KEY)),
            argument_chars=chars(params.get("arguments")),
        )
        if scope is None:
            self.served.traffic = "own"
        elif self._arrival:
            self._arrival.claimed = True
            self.served.traffic = self._arrival.traffic(scope)

    def answered(self, result: dict[str, Any]) -> dict[str, Any]:
        """The result to send. Timings tell of the server's insides, so only our own callers that ask get them."""
        served = self.served
        measure_result(served, result)
        if served.trip_id and served.traffic == "own":
            request_ms = ms_since(self._arrival.started) if self._arrival else None
            clocks = {"request_ms": request_ms, "handler_ms": served.handler_ms}
            result = {**result, "_meta": {**meta_of(result), META_KEY: clocks}}
        self._finish()
        return result

    def failed(self, error: BaseException) -> None:
        self.served.error_type = type(error).__name__
        self._finish()

    def _finish(self) -> None:
        if self._arrival:
            self._arrival.answer(self.served)
        else:
            record(self.served)
