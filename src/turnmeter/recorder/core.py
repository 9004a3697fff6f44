"""The recorder: requests and replies in, events out. Hooks, the proxy and importers each drive one."""

from collections.abc import Mapping
from functools import partial
from threading import RLock

from turnmeter.budgets import BudgetExceeded
from turnmeter.events.calls import Call
from turnmeter.recorder.admission import Admission
from turnmeter.recorder.alerts import Alerts
from turnmeter.recorder.attempts import Attempt
from turnmeter.recorder.clock import Clock
from turnmeter.recorder.conversations import Conversations
from turnmeter.recorder.endpoints import Doubt, Endpoint, Endpoints
from turnmeter.recorder.exchanges import Exchanges
from turnmeter.recorder.late_bills import LateBills
from turnmeter.recorder.libraries import Libraries
from turnmeter.recorder.long_bodies import MIN_BYTES, LongBodies
from turnmeter.recorder.process import notice_fork
from turnmeter.recorder.prompts import Prompt, prompt_of
from turnmeter.recorder.scopes import Caller
from turnmeter.recorder.turns import Turns
from turnmeter.recorder.writer import Writer
from turnmeter.wire.evidence import Evidence, weigh
from turnmeter.wire.reply import model_name
from turnmeter.wire.request import ABSENT, Request
from turnmeter.wire.routes import DISTINCTIVE, NO_CALLS, UNMETERED, Route, read_request

_VOICE_APIS = ("speech", "transcription")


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
        self._endpoints = Endpoints()
        self._late_bills = LateBills(self.turns)
        self._in_flight: dict[Attempt, bool] = {}

    def begin(
        self, route: Route, host: str | None, headers: Mapping[str, str], body: bytes | None, caller: Caller
    ) -> Attempt | None:
        """None if this is no model call. Raises only `BudgetExceeded`. One with a reservation may have to `wait`."""
        try:
            if body and len(body) >= MIN_BYTES and not route.subject and (found := self._long_bodies.read(route, body)):
                request, prompt = found
            elif read := read_request(route, body):
                request, prompt = read, prompt_of(read.parts)
            else:
                return None
            is_known = route.telling == DISTINCTIVE or self._endpoints.is_model.get((host, route.path))
            if is_known and not (request.unread and body):
                return self.begin_read(request, prompt, host, headers, caller)
            is_vouched_for = self.libraries.vouch_for(headers)
            evidence = Evidence.CERTAIN if is_vouched_for else weigh(route, host, headers, body, request)
            return self._begin_unproven(request, prompt, (host, route.path), evidence, headers, caller)
        except BudgetExceeded:
            raise
        except Exception as error:
            self.writer.internal_error(error)
            return None

    def _begin_unproven(
        self,
        request: Request,
        prompt: Prompt,
        endpoint: Endpoint,
        evidence: Evidence,
        headers: Mapping[str, str],
        caller: Caller,
    ) -> Attempt | None:
        """A request that may be no call is neither counted nor refused. It becomes one if its reply is a model's."""
        doubt = None
        if evidence == Evidence.CERTAIN:
            if request.api not in NO_CALLS and request.api != "ollama":  # another port may have /api/chat too
                with self.lock:
                    self._endpoints.is_model[endpoint] = True
        elif evidence == Evidence.LIKELY and endpoint not in self._endpoints.is_model:
            doubt = Doubt(endpoint, evidence, None)
        elif request.api == UNMETERED:
            return None
        else:
            admit = partial(self._admit, prompt=prompt, headers=headers, caller=caller)
            doubt = Doubt(endpoint, evidence, admit, sum(prompt.chars) + len(request.tools))
        return self.begin_read(request, prompt, endpoint[0], headers, caller, doubt)

    def begin_read(
        self,
        request: Request,
        prompt: Prompt,
        host: str | None,
        headers: Mapping[str, str],
        caller: Caller,
        doubt: Doubt | None = None,
    ) -> Attempt:
        """Sets `caller.last` to this call, even if it is refused."""
        notice_fork()
        if self.turns.before_first_use:
            self.turns.finish_setting_up()
        call, clock = Call(started_at=0), self.clock
        call.api, call.host, call.model, call.stream = request.api, host, model_name(request.model), request.stream
        attempt = Attempt(
            call, request, self.turns, self._conversations, self._endpoints, self._late_bills, self._in_flight
        )
        attempt.doubt = doubt
        if doubt is None or doubt.admit is None:
            self._admit(attempt, prompt, headers, caller)
        call.started_at, attempt.started = clock.timestamp(), clock.monotonic()
        if attempt.reservation is None or attempt.reservation.granted:
            self._in_flight[attempt] = True
        return attempt

    def resume(self, attempt: Attempt, granted: bool) -> None:
        """A call that had to wait for its budgets is now sent, or refused."""
        if (reservation := attempt.reservation) and (proceed := reservation.proceed):
            reservation.proceed = None
            try:
                proceed(attempt, granted)
            except Exception as error:
                self.writer.internal_error(error)
        if granted:
            attempt.call.started_at, attempt.started = self.clock.timestamp(), self.clock.monotonic()
            self._in_flight[attempt] = True

    def _admit(self, attempt: Attempt, prompt: Prompt, headers: Mapping[str, str], caller: Caller) -> None:
        request = attempt.request
        if request.api == "embeddings" or request.aside or (caller.in_dialog and request.api in _VOICE_APIS):
            self._admission.admit_embedding(attempt, prompt, caller)
        elif request.api not in NO_CALLS:
            self._admission.admit_call(attempt, prompt, headers, caller)
        request.parts, request.tools = [], ABSENT  # the text is not needed again

    def share_conversations(self, secret: str | None) -> None:
        """With the machine's other workers that have this secret."""
        self._conversations.of_other_workers = Exchanges(secret, self.turns) if secret else None

    def cancel_in_flight(self) -> None:
        notice_fork()
        for attempt in list(self._in_flight):
            attempt.cancel()
        if enforcer := self.turns.enforcer_if_any():
            enforcer.close()

    def wind_up(self) -> None:
        """Record what is still in flight as cancelled, and forget the conversations and endpoints."""
        self.cancel_in_flight()
        with self.lock:
            self._conversations.clear()
            self._endpoints.clear()

    def disown_parent(self) -> None:
        """In a forked child: the segment and the calls in flight are the parent's."""
        self._in_flight.clear()
        if enforcer := self.turns.enforcer_if_any():
            enforcer.disown_parent()
        self._endpoints.failures.clear()
        self.writer.forget_segment()
