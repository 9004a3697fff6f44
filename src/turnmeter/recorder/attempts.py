"""One attempt, from its request to its event. This is all that a hook or the proxy needs.

`begin` raises only `BudgetExceeded`. Nothing else here raises, and each way of finishing may be called again.
"""

import os
import re
import time
from collections.abc import Callable, Hashable, Mapping
from functools import lru_cache

from turnmeter.budgets import BudgetExceeded
from turnmeter.events.calls import Amendment, Call, Outcome
from turnmeter.recorder import hosted_tools, prefixes
from turnmeter.recorder.catalogs import NO_TOOLS, catalog_of
from turnmeter.recorder.causes import Why, explain
from turnmeter.recorder.conversations import Conversations, is_open_ended
from turnmeter.recorder.heads import read_prompt
from turnmeter.recorder.process import lock, new_id, warn_once
from turnmeter.recorder.prompts import Prompt, opening_fingerprint
from turnmeter.recorder.scopes import Scope, current_scope, last_turn
from turnmeter.recorder.steps import Step
from turnmeter.recorder.tool_results import read_tool_results
from turnmeter.recorder.turns import Account, Turn
from turnmeter.recorder.writer import internal_error, writer
from turnmeter.wire.framing import UNREADABLE, Damaged, TooLarge
from turnmeter.wire.reply import Reply, identifier
from turnmeter.wire.request import MEDIA, SYSTEM, TOOL_RESULT, USER, Request
from turnmeter.wire.response import Response
from turnmeter.wire.routes import POLL, Route

# On a response from `turnmeter proxy`: the id of its own event for the call, a space, and the upstream's host.
PROXY_HEADER = "turnmeter-proxy"

_is_response_id = re.compile(r"[\w.:/=+-]{1,128}", re.ASCII).fullmatch

_conversations = Conversations()
_in_flight: dict["Attempt", bool] = {}
# Each sees a call's prompt just before it is sent, and may fill in fields of its event.
prompt_observers: list[Callable[[Prompt, Call], None]] = []


class Attempt:
    turn: Turn | None = None
    _accounts: tuple[Account, ...] = ()
    _step: Step | None = None
    _response: Response | None = None
    _unreadable = False

    def __init__(
        self, request: Request, prompt: Prompt, host: str | None, headers: Mapping[str, str], worker: Hashable
    ) -> None:
        self.request = request
        self.call = call = Call(started_at=0, api=request.api, host=host, model=_model_name(request.model))
        scope = current_scope()
        if request.api == "embeddings":
            call.embedding, call.new_input_chars = True, prompt.chars[USER]
            if scope:
                with lock:
                    self._admit(scope.turn, scope.agent)
        elif request.api != POLL:
            self._begin_call(request, prompt, scope, headers, worker)
        request.parts = []  # the text is not needed again
        call.started_at, self._started = time.time_ns() // 1000 / 1e6, time.monotonic()
        _in_flight[self] = True

    def _begin_call(
        self, request: Request, prompt: Prompt, scope: Scope | None, headers: Mapping[str, str], worker: Hashable
    ) -> None:
        call, agent, now = self.call, scope.agent if scope else None, time.monotonic()
        try:
            catalog, tools_known = catalog_of(request, agent) if request.tools else NO_TOOLS, not request.unread
        except UNREADABLE:  # such as a description cut in the middle of an emoji
            catalog, tools_known = NO_TOOLS, False
        step = self._step = Step(request, prompt, catalog, worker)
        with lock:
            why = explain(_conversations, step, prompt, scope, headers, now)
            step.turn, earlier = _turn_for(why, scope), why.after
            self._admit(step.turn, agent)
            if earlier is None:
                step.conversation_id = step.turn.id if scope is None else new_id()
                step.prefix = prefixes.compare_with_last_alike(step, prompt)
            else:
                self._follow(earlier, step, prompt, why, now)
            if why.cause == "tool_result":
                call.tool_results = read_tool_results(prompt, earlier, step.turn, agent)
        call.cause, call.provoked_by, call.layer = why.cause, why.provoked_by, why.layer
        call.conversation_id, call.max_output_tokens = step.conversation_id, _small(request.max_output_tokens)
        call.cache_break, call.rewritten_message, call.stable_prefix_chars = step.prefix
        if tools_known:
            call.catalog_id, call.tool_count = (
                (catalog.written_id(), len(catalog.tools)) if catalog.tools else (None, 0)
            )
        chars = prompt.chars
        call.catalog_chars, call.system_chars, call.tool_result_chars = catalog.chars, chars[SYSTEM], chars[TOOL_RESULT]
        for part in prompt.new:
            if part.kind == USER:
                call.new_input_chars += len(part.text)
        text_chars = sum(chars) - chars[MEDIA]
        step.prompt_chars = catalog.chars + text_chars
        call.history_chars = text_chars - chars[SYSTEM] - chars[TOOL_RESULT] - call.new_input_chars
        call.media_count, call.server_history = prompt.media_count, request.follows is not None
        for observe in prompt_observers:
            observe(prompt, call)

    def _admit(self, turn: Turn, agent: str | None) -> None:
        self.turn, self._accounts = turn, turn.accounts_for(agent)
        if turn.origin == "inferred":
            last_turn.set(turn)
        if self._accounts:
            if not self.request.unasked:
                turn.refuse_if_spent(self._accounts, agent, not self.call.embedding)
            self._count(1)
        turn.stamp(self.call, agent)

    def _count(self, calls: int) -> None:
        if not self.call.embedding:
            for _, ledger in self._accounts:
                ledger.calls += calls

    def _follow(self, earlier: Step, step: Step, prompt: Prompt, why: Why, now: float) -> None:
        step.conversation_id, step.cache_seconds = earlier.conversation_id, earlier.cache_seconds
        self.call.wait_ms = round((now - earlier.ended) * 1000, 1)
        if why.cause in ("transport_retry", "resend"):
            step.prefix = earlier.prefix  # a failed attempt cached nothing
        else:
            step.prefix = prefixes.compare_with_earlier(step, prompt, earlier)
        earlier.answered, earlier.history = True, None  # or a long turn's memory would grow with its square

    @property
    def finished(self) -> bool:
        return self not in _in_flight

    def respond(self, status: int, headers: Mapping[str, str], encoding: str | None) -> None:
        """`encoding` is that of the chunks to be fed: None if the HTTP library undoes it first."""
        self.call.status = status
        self.call.first_byte_ms = self._elapsed_ms() if self.request.stream else None
        try:
            if proxied := headers.get(PROXY_HEADER):
                self.call.proxy_event_id, self.call.host = map(identifier, proxied.partition(" ")[::2])
            self._response = Response(self.request, status, headers, encoding)
        except Exception as error:
            self._give_up_reading(error)

    def feed(self, chunk: bytes) -> None:
        if (response := self._response) is None:
            return None
        reply = response.reply
        try:
            response.feed(chunk)
            if reply.hosted_marks:
                hosted_tools.take_marks(self.call, reply)
        except Exception as error:
            return self._give_up_reading(error)
        if self.call.first_token_ms is None and reply.has_output and response.stream:
            self.call.first_token_ms = self._elapsed_ms()
        if reply.ended:  # before the program sees this chunk, and perhaps acts on it or dies
            self.end()
        return None

    def _give_up_reading(self, error: Exception) -> None:
        if isinstance(error, Damaged):  # what came before the damage stands, as in a stream that was cut
            return self.end()
        self._response, self._unreadable = None, True
        if isinstance(error, TooLarge):
            return warn_once("too_large", "a reply was too large to read; its call is kept without its usage")
        return internal_error(error)

    def end(self) -> None:
        """The response's last byte has arrived."""
        self._finish("error", None)

    def cancel(self) -> None:
        """The program has let go of the response."""
        self._finish("cancelled", None)

    def fail(self, error: BaseException) -> None:
        """The request or its response raised."""
        if isinstance(error, Exception):
            self._finish("error", type(error).__name__)
        else:
            self.cancel()

    def _elapsed_ms(self) -> float:
        return (time.monotonic() - self._started) // 0.0001 / 10  # `round` is several times slower

    def _finish(self, unless_complete: Outcome, raised: str | None) -> None:
        if not _in_flight.pop(self, False):  # atomic, as another thread or the collector may finish it too
            return
        call, response, self._response = self.call, self._response, None
        call.duration_ms = self._elapsed_ms()
        try:
            reply = response.end() if response else Reply()
        except Exception as error:
            reply = Reply()
            self._give_up_reading(error)
        try:
            call.stream = response.stream if response else self.request.stream
            self._describe(reply, unless_complete, raised)
            if call.status in (301, 302, 303, 307, 308):  # the request that follows is the call
                with lock:
                    self._count(-1)
            elif call.api == POLL:
                _amend(call, reply)
            else:
                self._remember(reply)
                writer.write(call)
        except Exception as error:
            internal_error(error)

    def _describe(self, reply: Reply, unless_complete: Outcome, raised: str | None) -> None:
        call, usage = self.call, reply.usage
        if reply.error_type or (call.status or 0) >= 300:
            call.outcome, call.error_type = "error", reply.error_type
        elif not (reply.complete or (self._unreadable and not raised and unless_complete == "error")):
            call.outcome = unless_complete
            if unless_complete == "error":
                call.error_type = raised or ("stream_cut" if call.stream else "invalid_response")
            if usage:
                usage.output_tokens = usage.reasoning_tokens = None  # only a count so far
        if isinstance(reply.response_id, str) and _is_response_id(reply.response_id):
            call.response_id = reply.response_id
        call.model = _model_name(reply.model) or call.model
        call.service_tier, call.stop_reason = identifier(reply.service_tier), reply.stop_reason
        call.usage, call.usage_by_model, call.reported_cost_usd = usage, reply.usage_by_model, reply.reported_cost_usd
        call.context_tokens, call.compaction = reply.context_tokens, reply.compaction
        call.tool_calls, call.reply_chars = reply.tool_calls, reply.chars

    def _remember(self, reply: Reply) -> None:
        call, step, turn = self.call, self._step, self.turn
        if step:
            step.ended = time.monotonic()
            # A stream that the program stopped reading was an answer; one that it never began to get was not.
            if call.outcome == "error" or (call.outcome == "cancelled" and not reply.has_output):
                step.failure = str(call.status) if (call.status or 0) >= 300 else call.error_type or "cancelled"
                step.turn.failed_at = step.ended
            else:
                step.opening, step.stop_reason = opening_fingerprint(reply.opening), reply.stop_reason
                step.tool_calls, step.first_call_id = reply.tool_calls, reply.first_call_id
                step.turn.awaits_tools = bool(reply.tool_calls)
                step.ids = tuple(filter(None, (call.response_id, reply.first_call_id, self.request.conversation)))
            if call.usage:
                if step.cache_seconds and prefixes.has_expired(step, call, call.usage):
                    call.cache_break = "probably_expired"
                step.cache_seconds = prefixes.cache_seconds(call.usage, step.cache_seconds)
        with lock:
            if step:
                _conversations.add(step)
            if turn and self._accounts:
                turn.settle(self._accounts, call)


def begin(
    route: Route, host: str | None, headers: Mapping[str, str], body: bytes | None, worker: Hashable
) -> Attempt | None:
    """None if this is no model call. `worker` is a thread's id, a weak reference to a task, or None."""
    try:
        found = read_prompt(route, body)
        return Attempt(*found, host, headers, worker) if found else None
    except BudgetExceeded:
        raise
    except Exception as error:
        internal_error(error)
        return None


def wind_up() -> None:
    """Record what is still in flight as cancelled, and forget the conversations."""
    global _conversations
    for attempt in list(_in_flight):
        attempt.cancel()
    _conversations = Conversations()
    last_turn.set(None)


def _turn_for(why: Why, scope: Scope | None) -> Turn:
    continued = why.after.turn if why.after and why.cause != "first" and is_open_ended(why.after.turn) else None
    if scope is None:
        return continued or Turn("inferred")
    if continued and scope.turn.origin == "framework" and not scope.turn.used and scope.turn.outer is None:
        scope.turn.resume(continued)
    return scope.turn


def _amend(poll: Call, reply: Reply) -> None:
    """Fetching an ordinary stored response again is no spend."""
    if poll.response_id and getattr(reply, "background", False) and reply.ended:
        late = {name: getattr(poll, name) for name in Amendment.__struct_fields__}
        writer.write(Amendment(**late))


@lru_cache(maxsize=256)
def _model_name(name: str | None) -> str | None:
    return name if name and len(name) <= 256 and name.isprintable() else None


def _small(count: int | None) -> int | None:
    return count if count and 0 < count < 2**31 else None


os.register_at_fork(after_in_child=_in_flight.clear)
