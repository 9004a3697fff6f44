"""One attempt, from its request to its event. Nothing here raises, and each way of finishing may be called again."""

from collections.abc import Callable, Mapping
from functools import partial

from msgspec import Struct

from turnmeter.events.calls import Call, Outcome
from turnmeter.recorder import prefixes
from turnmeter.recorder.clock import ms_between
from turnmeter.recorder.conversations import Conversations
from turnmeter.recorder.endpoints import DOUBTED_REPLY_BYTES, Doubt, Endpoints
from turnmeter.recorder.hosted_calls import HostedCalls
from turnmeter.recorder.late_bills import LateBills
from turnmeter.recorder.process import warn_once
from turnmeter.recorder.prompts import opening_of
from turnmeter.recorder.steps import Step
from turnmeter.recorder.turns import Turn, Turns
from turnmeter.wire import gateways
from turnmeter.wire.framing import MAX_DOCUMENT_BYTES, Damaged, TooLarge
from turnmeter.wire.reply import Reply, describe, identifier
from turnmeter.wire.request import Request
from turnmeter.wire.response import Response, open_response
from turnmeter.wire.routes import NO_CALLS, UNMETERED

TYPE_CHECKING = False
if TYPE_CHECKING:
    from turnmeter.recorder.budgets.reservations import Reservation

# On a response from `turnmeter proxy`: the id of its own event for the call, a space, and the upstream's host.
PROXY_HEADER = "turnmeter-proxy"
TELLING_HEADERS = gateways.HEADERS | {PROXY_HEADER}

_REDIRECTS = frozenset((301, 302, 303, 307, 308))


class Attempt(Struct, gc=False, eq=False):
    call: Call
    request: Request
    _turns: Turns
    _conversations: Conversations
    _endpoints: Endpoints
    _late_bills: LateBills
    _in_flight: dict["Attempt", bool]
    started: float = 0
    turn: Turn | None = None
    step: Step | None = None
    reservation: "Reservation | None" = None
    on_end: Callable[[Call], None] | None = None
    doubt: Doubt | None = None
    _response: Response | None = None
    _told: dict[str, str] | None = None  # by the headers of the reply
    _hosted: HostedCalls | None = None
    _unreadable: bool = False

    @property
    def finished(self) -> bool:
        return self not in self._in_flight

    def respond(self, status: int, headers: Mapping[str, str], encoding: str | None, may_tell: bool = True) -> None:
        """`encoding` is that of the chunks to be fed: None if the HTTP library undoes it first.

        `may_tell` is False if the headers are known to hold none of `TELLING_HEADERS`.
        """
        call = self.call
        call.status = status
        if call.stream:
            call.first_byte_ms = ms_between(self.started, self._turns.clock.monotonic())
        try:
            if may_tell and (names := TELLING_HEADERS.intersection(map(str.lower, headers))):
                self._told = {name: headers[name] for name in names}
                if proxied := self._told.get(PROXY_HEADER):
                    call.proxy_event_id, call.host = map(identifier, proxied.partition(" ")[::2])
            if call.api == UNMETERED:  # its body has nothing for us
                return self.end()
            limit = DOUBTED_REPLY_BYTES if self.doubt and self.doubt.admit else MAX_DOCUMENT_BYTES
            self._response = open_response(self.request, status, headers, encoding, limit)
        except Exception as error:
            self._give_up_reading(error)
        return None

    def feed(self, chunk: bytes) -> None:
        try:
            if (response := self._response) and response.feed(chunk):
                self._hear(response.reply)
        except Exception as error:
            self._give_up_reading(error)

    def _hear(self, reply: Reply) -> None:
        """A stream has told more."""
        if self.call.first_token_ms is None and reply.has_output:
            self.call.first_token_ms = ms_between(self.started, self._turns.clock.monotonic())
        if reply.hosted_marks:
            self._hosted = self._hosted or HostedCalls(self.call, self._turns.writer, self._turns.clock)
            self._hosted.take_marks(reply)
        if reply.ended:  # before the program sees this chunk, and perhaps acts on it or dies
            self.end()

    def _give_up_reading(self, error: Exception) -> None:
        if isinstance(error, Damaged):  # what came before the damage stands, as in a stream that was cut
            return self.end()
        self._response, self._unreadable = None, True
        if isinstance(error, TooLarge):
            if self.doubt and self.doubt.admit:
                return None
            return warn_once("too_large", "a reply was too large to read; its call is kept without its usage")
        return self._turns.writer.internal_error(error)

    def cancel(self) -> None:
        """The program has let go of the response."""
        if self in self._in_flight:
            self.end("cancelled")

    def fail(self, error: BaseException) -> None:
        """The request or its response raised."""
        if isinstance(error, Exception):
            self.end("error", type(error).__name__)
        else:
            self.cancel()

    def end(self, unless_complete: Outcome = "error", raised: str | None = None) -> None:
        """No more of the response will arrive."""
        if not self._in_flight.pop(self, False):  # atomic, as another thread or the collector may end it too
            return
        call, response, self._response, now = self.call, self._response, None, self._turns.clock.monotonic()
        call.duration_ms = ms_between(self.started, now)
        try:
            reply = response.end() if response else Reply()
        except Exception as error:
            reply = Reply()
            self._give_up_reading(error)
        try:
            if response:
                call.stream = response.stream
            if self._told and (call.status or 0) < 300:
                gateways.read_headers(reply, self._told, call.stream)
            asked = call.model
            describe(call, reply)
            if reply.error_type or not reply.complete:
                self._unreadable = self._unreadable or (response is not None and response.opaque)
                self._judge(reply, unless_complete, raised)
            if call.status in _REDIRECTS:  # the request that follows is the call
                self._uncount()
            elif call.api in NO_CALLS:
                self._late_bills.take(self.request, call, reply)
            elif self.doubt:
                self._resolve(self.doubt, reply, partial(self._record_doubted, self.doubt, reply, asked, now))
            else:
                self._record(reply, asked, now)
        except Exception as error:
            self._turns.writer.internal_error(error)
            if self.reservation:
                with self._turns.lock:
                    self.reservation.release()

    def answer(self, reply: Reply) -> None:
        """End it with a reply that was read elsewhere, as from a log."""
        del self._in_flight[self]
        call, asked, now = self.call, self.call.model, self._turns.clock.monotonic()
        call.duration_ms = ms_between(self.started, now)
        describe(call, reply)
        if reply.error_type:
            self._judge(reply, "error", None)
        self._record(reply, asked, now)

    def _resolve(self, doubt: Doubt, reply: Reply, record: Callable[[], None]) -> None:
        status, endpoints = self.call.status, self._endpoints
        with self._turns.lock:
            is_call = endpoints.resolve(doubt, self.call, reply)
            if not is_call and (status is None or status >= 400):
                endpoints.hold(doubt, record)
            earlier = endpoints.proven_failures()
        for record_earlier in earlier:
            record_earlier()
        if is_call:
            record()
        else:
            self._uncount()

    def _record_doubted(self, doubt: Doubt, reply: Reply, asked: str | None, ended: float) -> None:
        if doubt.admit:
            self.request.unasked = True  # it is too late to refuse it
            doubt.admit(self)
        self._record(reply, asked, ended)

    def _record(self, reply: Reply, asked: str | None, now: float) -> None:
        call = self.call
        with self._turns.lock:
            if reply.model is None:
                if call.outcome == "cancelled" or call.status is None:  # a deployment's name has no price
                    call.model = self._endpoints.served.get((call.host, asked), asked)
            elif asked and call.model and not call.model.startswith(asked):
                self._endpoints.served[call.host, asked] = call.model
            if self.step:
                self._remember(self.step, reply, now)
            if self.reservation:
                self.reservation.settle(call)
            if (turn := self.turn) and (self.reservation or turn.tallies):
                for tally in turn.tallies:
                    tally.add(call)
                if reply.background and not reply.ended:
                    self._late_bills.expect(call, turn, self.reservation)
        self._turns.writer.write(call)
        if self.reservation:
            self.reservation.publish()
        if self.on_end:
            self.on_end(call)

    def _judge(self, reply: Reply, unless_complete: Outcome, raised: str | None) -> None:
        """The outcome of a call that has no whole answer."""
        call = self.call
        if reply.error_type or (call.status or 0) >= 300:
            call.outcome, call.error_type = "error", reply.error_type
        elif not self._unreadable or raised or unless_complete == "cancelled":
            call.outcome = unless_complete
            if unless_complete == "error":
                call.error_type = raised or ("stream_cut" if call.stream else "invalid_response")
            if call.usage:
                call.usage.output_tokens = call.usage.reasoning_tokens = None  # only a count so far

    def _uncount(self) -> None:
        if self.reservation:
            self.reservation.withdraw()

    def _remember(self, step: Step, reply: Reply, now: float) -> None:
        call = self.call
        step.ended = now
        # A stream that the program stopped reading was an answer; one that it never began to get was not.
        if call.outcome == "ok" or (call.outcome == "cancelled" and reply.has_output):
            step.opening, step.stop_reason = opening_of(reply.opening), reply.stop_reason
            step.ids = call.response_id, reply.first_call_id, self.request.conversation
            step.tool_calls, step.first_call_id, step.arguments = reply.tool_calls, reply.first_call_id, reply.arguments
            step.turn.awaits_tools = reply.tool_calls != () or step.parent is not None
            if reply.stop_reason == "refusal":  # which is sent again like a failure, usually to another model
                step.failure = "refusal"
        else:
            step.failure = str(call.status) if (call.status or 0) >= 300 else call.error_type or "cancelled"
            step.turn.failed_at = now
        if call.usage:
            prefixes.note_cache_use(step, call, call.usage)
        self._conversations.add(step)
