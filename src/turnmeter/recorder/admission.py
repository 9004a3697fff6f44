"""What is settled before a call is sent: its cause, its turn, whether the budget allows it, and its input's split."""

import time
from collections.abc import Callable, Hashable, Mapping

from turnmeter.events.calls import Call
from turnmeter.recorder import prefixes
from turnmeter.recorder.catalogs import NO_TOOLS, UNKNOWN_TOOLS, catalog_of
from turnmeter.recorder.causes import FIRST, Why, explain
from turnmeter.recorder.clock import ms_between
from turnmeter.recorder.conversations import conversations, is_open_ended
from turnmeter.recorder.ledgers import Ledger
from turnmeter.recorder.process import lock, new_id
from turnmeter.recorder.prompts import DIGEST_BYTES, Prompt
from turnmeter.recorder.scopes import Scope, current_scope, last_turn, requester
from turnmeter.recorder.steps import Step
from turnmeter.recorder.tool_results import read_tool_results
from turnmeter.recorder.turns import NO_TURN, Turn, open_turn
from turnmeter.wire.request import MEDIA_CHARS, Request

# Each sees a call's prompt just before it is sent, and may fill in fields of its event.
prompt_observers: list[Callable[[Prompt, Call], None]] = []


def admit_call(
    call: Call, request: Request, prompt: Prompt, headers: Mapping[str, str], worker: Hashable
) -> tuple[Step, tuple[Ledger, ...]]:
    """Fills in `call`, and counts it in the ledgers that are returned. Raises `BudgetExceeded`."""
    scope = current_scope()
    agent = scope.agent if scope else None
    catalog = catalog_of(request, agent) if request.tools or request.unread else NO_TOOLS
    system, user, media, results, replies, tool_calls = prompt.chars
    instructions = prompt.system
    if request.inherits:
        held = conversations.named(request.follows)
        catalog = held.catalog if held else UNKNOWN_TOOLS
        if held:
            instructions, system = held.system, held.system_chars + system
    history = user + replies + tool_calls
    step = Step(
        request.model,
        request.forced_tool,
        request.follows,
        catalog,
        instructions,
        system,
        prompt.history,
        prompt.history[-DIGEST_BYTES:] if prompt.new else prompt.asked,
        catalog.chars + system + results + history,
        worker,
        requester.get(),
        NO_TURN,  # until its cause is known
    )
    with lock:
        why = explain(step, prompt, scope, headers)
        earlier = why.after
        turn = step.turn = _turn_for(why, scope) if scope or earlier else open_turn("inferred")
        ledgers = turn.admit(call, agent, refusable=not request.unasked)
        if earlier:
            _follow(earlier, step, prompt, why)
            call.wait_ms = ms_between(earlier.ended, time.monotonic())
        else:
            step.conversation_id = new_id() if scope else turn.id
            step.prefix = prefixes.compare_with_last_alike(step, prompt)
        if why is not FIRST:
            call.provoked_by, call.layer = why.provoked_by, why.layer
            if why.cause == "tool_result":
                call.tool_results = read_tool_results(prompt, earlier, turn, agent)
    if turn.origin == "inferred":
        last_turn.set((turn, step.requester))
    call.cause, call.conversation_id = why.cause, step.conversation_id
    call.cache_break, call.rewritten_message, call.stable_prefix_chars = step.prefix
    call.tool_count, call.system_chars, call.tool_result_chars = catalog.count, system, results
    call.new_input_chars, call.history_chars = prompt.new_input_chars, history - prompt.new_input_chars
    if catalog.count:
        call.catalog_id, call.catalog_chars = catalog.written_id(), catalog.chars
    if media:
        call.media_count = media // MEDIA_CHARS
    if request.follows:
        call.server_history = True
    if (cap := request.max_output_tokens) and 0 < cap < 2**31:
        call.max_output_tokens = cap
    for observe in prompt_observers:
        observe(prompt, call)
    return step, ledgers


def admit_embedding(call: Call, prompt: Prompt) -> tuple[Turn | None, tuple[Ledger, ...]]:
    """An embedding spends the budget of the turn that it is made in, but opens none."""
    call.embedding, call.new_input_chars = True, prompt.new_input_chars
    if scope := current_scope():
        with lock:
            return scope.turn, scope.turn.admit(call, scope.agent, refusable=True)
    return None, ()


def _turn_for(why: Why, scope: Scope | None) -> Turn:
    continued = why.after.turn if why.after and why.cause != "first" and is_open_ended(why.after.turn) else None
    if scope is None:
        return continued or open_turn("inferred")
    if continued and scope.turn.origin == "framework" and not scope.turn.used and scope.turn.outer is None:
        scope.turn.resume(continued)
    return scope.turn


def _follow(earlier: Step, step: Step, prompt: Prompt, why: Why) -> None:
    step.conversation_id, step.cache_seconds = earlier.conversation_id, earlier.cache_seconds
    if why.cause in ("transport_retry", "resend"):
        step.prefix = earlier.prefix  # a failed attempt cached nothing
    else:
        step.prefix = prefixes.compare_with_earlier(step, prompt, earlier)
    earlier.answered, earlier.history = True, None
