"""One attempt, from its request to its event. This is all that a hook or the proxy needs.

Beginning one raises only `BudgetExceeded`. Nothing else here raises, and each way of finishing may be called again.
"""

import os
import re
from collections.abc import Hashable, Mapping
from functools import lru_cache
from time import monotonic

from msgspec import Struct

from turnmeter.budgets import BudgetExceeded
from turnmeter.events.calls import Amendment, Call, Outcome
from turnmeter.recorder import prefixes
from turnmeter.recorder.admission import admit_call, admit_embedding
from turnmeter.recorder.clock import ms_between, timestamp
from turnmeter.recorder.conversations import conversations
from turnmeter.recorder.hops.hosted import HostedCalls
from turnmeter.recorder.ledgers import Ledger
from turnmeter.recorder.long_bodies import MIN_BYTES, read_long_body
from turnmeter.recorder.process import lock, warn_once
from turnmeter.recorder.prompts import Prompt, opening_fingerprint, prompt_of
from turnmeter.recorder.scopes import last_turn
from turnmeter.recorder.steps import Step
from turnmeter.recorder.turns import Turn
from turnmeter.recorder.writer import internal_error, writer
from turnmeter.wire.framing import Damaged, TooLarge
from turnmeter.wire.reply import Reply, identifier
from turnmeter.wire.request import ABSENT, Request
from turnmeter.wire.response import Response, open_response
from turnmeter.wire.routes import POLL, Route, read_request

# On a response from `turnmeter proxy`: the id of its own event for the call, a space, and the upstream's host.
PROXY_HEADER = "turnmeter-proxy"

_REDIRECTS = frozenset((301, 302, 303, 307, 308))
_is_response_id = re.compile(r"[\w.:/=+-]{1,128}", re.ASCII).fullmatch

_in_flight: dict["Attempt", bool] = {}


class Attempt(Struct, gc=False, eq=False):
    call: Call
    turn: Turn | None
    _request: Request
    _step: Step | None
    _ledgers: tuple[Ledger, ...]
    _started: float
    _response: Response | None = None
    _hosted: HostedCalls | None = None
    _unreadable: bool = False

    @property
    def finished(self) -> bool:
        return self not in _in_flight

    def respond(
        self, status: int, headers: Mapping[str, str], encoding: str | None, may_be_proxied: bool = True
    ) -> None:
        """`encoding` is that of the chunks to be fed: None if the HTTP library undoes it first."""
        call = self.call
        call.status = status
        if call.stream:
            call.first_byte_ms = ms_between(self._started, monotonic())
        try:
            if may_be_proxied and (proxied := headers.get(PROXY_HEADER)):
                call.proxy_event_id, call.host = map(identifier, proxied.partition(" ")[::2])
            self._response = open_response(self._request, status, headers, encoding)
        except Exception as error:
            self._give_up_reading(error)

    def feed(self, chunk: bytes) -> None:
        try:
            if (response := self._response) and response.feed(chunk):
                self._hear(response.reply)
        except Exception as error:
            self._give_up_reading(error)

    def _hear(self, reply: Reply) -> None:
        """A stream has told more."""
        if self.call.first_token_ms is None and reply.has_output:
            self.call.first_token_ms = ms_between(self._started, monotonic())
        if reply.hosted_marks:
            self._hosted = self._hosted or HostedCalls(self.call)
            self._hosted.take_marks(reply)
        if reply.ended:  # before the program sees this chunk, and perhaps acts on it or dies
            self.end()

    def _give_up_reading(self, error: Exception) -> None:
        if isinstance(error, Damaged):  # what came before the damage stands, as in a stream that was cut
            return self.end()
        self._response, self._unreadable = None, True
        if isinstance(error, TooLarge):
            return warn_once("too_large", "a reply was too large to read; its call is kept without its usage")
        return internal_error(error)

    def cancel(self) -> None:
        """The program has let go of the response."""
        if self in _in_flight:
            self.end("cancelled")

    def fail(self, error: BaseException) -> None:
        """The request or its response raised."""
        if isinstance(error, Exception):
            self.end("error", type(error).__name__)
        else:
            self.cancel()

    def end(self, unless_complete: Outcome = "error", raised: str | None = None) -> None:
        """No more of the response will arrive."""
        if not _in_flight.pop(self, False):  # atomic, as another thread or the collector may end it too
            return
        call, response, self._response, now = self.call, self._response, None, monotonic()
        call.duration_ms = ms_between(self._started, now)
        try:
            reply = response.end() if response else Reply()
        except Exception as error:
            reply = Reply()
            self._give_up_reading(error)
        try:
            if response:
                call.stream = response.stream
            _describe(call, reply)
            if reply.error_type or not reply.complete:
                self._judge(reply, unless_complete, raised)
            if call.status in _REDIRECTS:  # the request that follows is the call
                self._uncount()
            elif call.api == POLL:
                _amend(call, reply)
            else:
                with lock:
                    if self._step:
                        self._remember(self._step, reply, now)
                    if self._ledgers and self.turn:
                        self.turn.settle(self._ledgers, call)
                writer.write(call)
        except Exception as error:
            internal_error(error)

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
        with lock:
            for ledger in self._ledgers:
                ledger.calls -= not self.call.embedding

    def _remember(self, step: Step, reply: Reply, now: float) -> None:
        call = self.call
        step.ended = now
        # A stream that the program stopped reading was an answer; one that it never began to get was not.
        if call.outcome == "ok" or (call.outcome == "cancelled" and reply.has_output):
            step.opening, step.stop_reason = opening_fingerprint(reply.opening), reply.stop_reason
            step.ids = call.response_id, reply.first_call_id, self._request.conversation
            step.tool_calls, step.first_call_id = reply.tool_calls, reply.first_call_id
            step.turn.awaits_tools = reply.tool_calls != ()
            if reply.stop_reason == "refusal":  # which is sent again like a failure, usually to another model
                step.failure = "refusal"
        else:
            step.failure = str(call.status) if (call.status or 0) >= 300 else call.error_type or "cancelled"
            step.turn.failed_at = now
        if call.usage:
            prefixes.note_cache_use(step, call, call.usage)
        conversations.add(step)


def begin(
    route: Route, host: str | None, headers: Mapping[str, str], body: bytes | None, worker: Hashable
) -> Attempt | None:
    """None if this is no model call. `worker` is a thread's id, a weak reference to a task or greenlet, or None."""
    try:
        if body and len(body) >= MIN_BYTES and (found := read_long_body(route, body)):
            return begin_read(*found, host, headers, worker)
        request = read_request(route, body)
        return begin_read(request, prompt_of(request.parts), host, headers, worker) if request else None
    except BudgetExceeded:
        raise
    except Exception as error:
        internal_error(error)
        return None


def begin_read(
    request: Request, prompt: Prompt, host: str | None, headers: Mapping[str, str], worker: Hashable
) -> Attempt:
    call, step = Call(started_at=0), None
    call.api, call.host, call.model, call.stream = request.api, host, _model_name(request.model), request.stream
    if call.api == "embeddings":
        turn, ledgers = admit_embedding(call, prompt)
    elif call.api == POLL:
        turn, ledgers = None, ()
    else:
        step, ledgers = admit_call(call, request, prompt, headers, worker)
        turn = step.turn
    request.parts, request.tools = [], ABSENT  # the text is not needed again
    call.started_at = timestamp()
    _in_flight[attempt := Attempt(call, turn, request, step, ledgers, monotonic())] = True
    return attempt


def wind_up() -> None:
    """Record what is still in flight as cancelled, and forget the conversations."""
    for attempt in list(_in_flight):
        attempt.cancel()
    with lock:
        conversations.clear()
    last_turn.set((None, None))


def _describe(call: Call, reply: Reply) -> None:
    if isinstance(reply.response_id, str) and _is_response_id(reply.response_id):
        call.response_id = reply.response_id
    call.model = _model_name(reply.model) or call.model
    call.service_tier, call.stop_reason = identifier(reply.service_tier), reply.stop_reason
    call.usage, call.usage_by_model, call.reported_cost_usd = reply.usage, reply.usage_by_model, reply.reported_cost_usd
    call.context_tokens, call.compaction = reply.context_tokens, reply.compaction
    call.tool_calls, call.reply_chars = reply.tool_calls, reply.chars


def _amend(poll: Call, reply: Reply) -> None:
    """Fetching an ordinary stored response again is no spend."""
    if poll.response_id and reply.background and reply.ended:
        writer.write(Amendment(**{name: getattr(poll, name) for name in Amendment.__struct_fields__}))


@lru_cache(maxsize=256)
def _model_name(name: str | None) -> str | None:
    return name if name and len(name) <= 256 and name.isprintable() else None


os.register_at_fork(after_in_child=_in_flight.clear)
