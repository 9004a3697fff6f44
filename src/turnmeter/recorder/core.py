"""The recorder: requests and replies in, events out. Hooks, the proxy and importers each drive one."""

from collections.abc import Mapping
from threading import RLock

from turnmeter.budgets import BudgetExceeded
from turnmeter.events.calls import Call
from turnmeter.recorder.admission import Admission
from turnmeter.recorder.alerts import Alerts
from turnmeter.recorder.attempts import Attempt, model_name
from turnmeter.recorder.clock import Clock
from turnmeter.recorder.conversations import Conversations
from turnmeter.recorder.libraries import Libraries
from turnmeter.recorder.long_bodies import MIN_BYTES, LongBodies
from turnmeter.recorder.prompts import Prompt, prompt_of
from turnmeter.recorder.scopes import Caller
from turnmeter.recorder.turns import Turns
from turnmeter.recorder.writer import Writer
from turnmeter.wire.request import ABSENT, Request
from turnmeter.wire.routes import POLL, Route, read_request


class Recorder:
    """It owns all the state of recording, and knows the time only from its clock. Start its writer to store events."""

    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self.lock = RLock()  # re-entrant, because the garbage collector may close a stream while it is held
        self.writer = Writer(clock, self.lock)
        self.alerts = Alerts(clock, self.lock)
        self.turns = Turns(clock, self.lock, self.writer, self.alerts)
        self.libraries = Libraries()
        self._conversations = Conversations()
        self._admission = Admission(self.turns, self._conversations, self.libraries)
        self._long_bodies = LongBodies()
        self._in_flight: dict[Attempt, bool] = {}

    def begin(
        self, route: Route, host: str | None, headers: Mapping[str, str], body: bytes | None, caller: Caller
    ) -> Attempt | None:
        """None if this is no model call. Raises only `BudgetExceeded`."""
        try:
            if body and len(body) >= MIN_BYTES and (found := self._long_bodies.read(route, body)):
                return self.begin_read(*found, host, headers, caller)
            request = read_request(route, body)
            return self.begin_read(request, prompt_of(request.parts), host, headers, caller) if request else None
        except BudgetExceeded:
            raise
        except Exception as error:
            self.writer.internal_error(error)
            return None

    def begin_read(
        self, request: Request, prompt: Prompt, host: str | None, headers: Mapping[str, str], caller: Caller
    ) -> Attempt:
        """Sets `caller.last` to this call, even if it is refused."""
        call, clock = Call(started_at=0), self.clock
        call.api, call.host, call.model, call.stream = request.api, host, model_name(request.model), request.stream
        attempt = Attempt(call, request, self.turns, self._conversations, self._in_flight)
        if call.api == "embeddings":
            self._admission.admit_embedding(attempt, prompt, caller)
        elif call.api != POLL:
            self._admission.admit_call(attempt, prompt, headers, caller)
        request.parts, request.tools = [], ABSENT  # the text is not needed again
        call.started_at, attempt.started = clock.timestamp(), clock.monotonic()
        self._in_flight[attempt] = True
        return attempt

    def wind_up(self) -> None:
        """Record what is still in flight as cancelled, and forget the conversations."""
        for attempt in list(self._in_flight):
            attempt.cancel()
        with self.lock:
            self._conversations.clear()

    def disown_parent(self) -> None:
        """In a forked child: the lock, the segment and the calls in flight are the parent's."""
        self.lock._at_fork_reinit()  # type: ignore[attr-defined]
        self._in_flight.clear()
        self.writer.forget_segment()
