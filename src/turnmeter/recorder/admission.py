"""What is settled before a call is sent: its cause, its turn, whether the budget allows it, and its input's split."""

from collections.abc import Mapping
from functools import partial

from turnmeter.budgets import BudgetExceeded
from turnmeter.events.calls import Call
from turnmeter.recorder import prefixes
from turnmeter.recorder.attempts import Attempt
from turnmeter.recorder.catalogs import NO_TOOLS, UNKNOWN_TOOLS, Catalogs
from turnmeter.recorder.causes import FIRST, Causes
from turnmeter.recorder.clock import ms_between
from turnmeter.recorder.conversations import Conversations
from turnmeter.recorder.libraries import Libraries
from turnmeter.recorder.parents import Parents
from turnmeter.recorder.process import new_id
from turnmeter.recorder.prompts import DIGEST_BYTES, Prompt
from turnmeter.recorder.scopes import Caller, Scope, Served
from turnmeter.recorder.sequels import Why
from turnmeter.recorder.signs import asks_for_summary
from turnmeter.recorder.steps import Step
from turnmeter.recorder.tool_results import mark_untimed, read_command_output, read_tool_results
from turnmeter.recorder.turns import Turn, Turns
from turnmeter.wire.request import MEDIA_CHARS, USER, Request

_MAX_CHOICES = 128  # OpenAI's own limit on `n`


class Admission:
    def __init__(self, turns: Turns, conversations: Conversations, libraries: Libraries) -> None:
        self._turns = turns
        self._conversations = conversations
        self._causes = Causes(conversations, libraries)
        self._parents = Parents(conversations)
        self._catalogs = Catalogs(turns.writer, turns.clock)
        self._openings = prefixes.Openings()

    def admit_call(self, attempt: Attempt, prompt: Prompt, headers: Mapping[str, str], caller: Caller) -> None:
        """Fills in the attempt and its call, and reserves it in the turn's budgets. Raises `BudgetExceeded`."""
        call, request, scope = attempt.call, attempt.request, caller.scope
        agent = scope.agent if scope else None
        step = attempt.step = self._measure(call, request, prompt, caller)
        with self._turns.lock:
            now = attempt.started or self._turns.clock.monotonic()  # one that was in doubt has been sent already
            why = self._causes.explain(step, prompt, caller, headers, now)
            why = (self._place_opening if why is FIRST else self._place)(step, prompt, caller, why, now)
            turn, earlier = step.turn, why.after
            attempt.turn, caller.last = turn, step
            if earlier and not earlier.failure:
                self._end_wait(earlier, prompt)
            try:
                asks, choices = not request.unasked, min(max(request.choices or 1, 1), _MAX_CHOICES)
                reservation = attempt.reservation = turn.admit(call, step.prompt_chars, agent, asks, choices)
            except BudgetExceeded:
                self._conversations.add_refused(step)
                raise
            if reservation and not reservation.granted:
                reservation.proceed = partial(self._proceed, step, prompt, why, scope, now)
                return
            self._join(call, step, prompt, why, scope, now)
        self._describe(attempt, step, prompt, why, scope)

    def _proceed(
        self, step: Step, prompt: Prompt, why: Why, scope: Scope | None, now: float, attempt: Attempt, granted: bool
    ) -> None:
        """For a call that had to wait for its budgets."""
        with self._turns.lock:
            if not granted:
                self._conversations.add_refused(step)
                return
            self._join(attempt.call, step, prompt, why, scope, now)
        self._describe(attempt, step, prompt, why, scope)

    def _join(self, call: Call, step: Step, prompt: Prompt, why: Why, scope: Scope | None, now: float) -> None:
        """Add a call that will be sent to its conversation. The caller holds the lock."""
        turn, earlier = step.turn, why.after
        if earlier:
            _follow(earlier, step, prompt, why)
            call.wait_ms = ms_between(earlier.ended, now)
        else:
            step.conversation_id = new_id() if scope or turn.opening else turn.id
            step.prefix = self._openings.compare_with_last_alike(step, prompt)
        if turn.opening is None:
            turn.opening, turn.stem = prompt.history, (prompt.new_input_chars, step.last_input)
        if why is not FIRST:
            _describe_sequel(call, prompt, why, turn)

    def _describe(self, attempt: Attempt, step: Step, prompt: Prompt, why: Why, scope: Scope | None) -> None:
        call, agent = attempt.call, scope.agent if scope else None
        call.cause, call.conversation_id, call.summariser = why.cause, step.conversation_id, step.summariser
        call.cache_break, call.rewritten_message, call.stable_prefix_chars = step.prefix
        if step.catalog.count:
            call.catalog_id, call.catalog_chars = self._catalogs.written_id(step.catalog), step.catalog.chars
        if agent and scope and (watcher := scope.watcher_of(agent)):
            attempt.on_end = watcher(prompt, call)

    def admit_embedding(self, attempt: Attempt, prompt: Prompt, caller: Caller) -> None:
        """An embedding spends the budget of the turn that it is made in, but opens none."""
        call, asks = attempt.call, not attempt.request.unasked
        call.embedding, call.new_input_chars = True, prompt.new_input_chars
        with self._turns.lock:
            if scope := caller.scope:
                attempt.turn = scope.turn
                attempt.reservation = scope.turn.admit(call, call.new_input_chars, scope.agent, asks)
            else:
                attempt.reservation = self._turns.admit_outside_turns(call, call.new_input_chars, asks)

    def _measure(self, call: Call, request: Request, prompt: Prompt, caller: Caller) -> Step:
        agent = caller.scope.agent if caller.scope else None
        catalog = self._catalogs.of(request, agent) if request.tools or request.unread else NO_TOOLS
        system, user, media, results, replies, tool_calls = prompt.chars
        instructions, history, new = prompt.system, user + replies + tool_calls, prompt.new
        if request.inherits:
            held = self._conversations.named(request.follows)
            catalog = held.catalog if held else UNKNOWN_TOOLS
            if held:
                instructions, system = held.system, held.system_chars + system
        call.tool_count, call.system_chars, call.tool_result_chars = catalog.count, system, results
        call.new_input_chars, call.history_chars = prompt.new_input_chars, history - prompt.new_input_chars
        if media:
            call.media_count = media // MEDIA_CHARS
        call.cache_asked = request.cache_asked
        if request.follows:
            call.server_history = True
        if (cap := request.max_output_tokens) and 0 < cap < 2**31:
            call.max_output_tokens = cap
        step = Step(
            request.model,
            request.forced_tool,
            request.structured or request.forced_tool is not None,
            request.follows,
            catalog,
            instructions,
            system,
            prompt.history,
            prompt.history[-DIGEST_BYTES:] if new else prompt.asked,
            catalog.chars + system + results + history,
            caller.worker,
            caller.requester,
            self._turns.none,
        )
        step.input = step.last_input
        if len(new) > 1 and new[-1].kind == USER:
            step.before_note = prompt.history[-2 * DIGEST_BYTES : -DIGEST_BYTES]
        return step

    def _place(self, step: Step, prompt: Prompt, caller: Caller, why: Why, now: float) -> Why:
        """Give a step its turn, and the turn its session. Returns the cause, which its place may have changed."""
        scope, earlier = caller.scope, why.after
        if earlier:
            repeats_one = earlier.summariser and why.cause != "first"
            step.summariser = repeats_one or (prompt.new_input_chars > 0 and asks_for_summary(prompt.new[-1].text))
        if scope and scope.summariser:
            step.summariser = True
        if scope and not (scope.turn.is_new_run() and scope.turn.outer is None):
            step.turn = scope.turn
        elif earlier and why.cause != "first" and earlier.turn.is_open_ended():
            if step.doubted and earlier.turn.is_spent():
                why = Why("first", earlier)
                step.turn = scope.turn if scope else self._turns.infer(now)
            else:
                step.turn, step.parent = scope.turn if scope else earlier.turn, earlier.parent
                if scope:
                    scope.turn.resume(earlier.turn)
        else:
            why = self._place_opening(step, prompt, caller, why, now)
        if earlier and earlier.turn is not step.turn:
            step.turn.continue_session(earlier.turn)
        return why

    def _place_opening(self, step: Step, prompt: Prompt, caller: Caller, why: Why, now: float) -> Why:
        """A call that opens a line of conversation: in a turn of its own, unless an open one has caused it."""
        scope, served = caller.scope, caller.requester
        parent = self._parents.find(step, prompt, caller, why.after, now)
        turn = None
        if parent and parent.joins_turn and not (parent.doubtful and parent.step.turn.is_spent()):
            turn, step.parent = parent.step.turn, parent.step if parent.in_tool else parent.step.parent
            why = parent.why or why
        if scope:
            step.turn = scope.turn
            if turn and turn.origin == "inferred":
                scope.turn.nest_in(turn)
                self._turns.apply_rules(scope.turn)
        elif isinstance(served, Served) and served.in_progress:
            step.turn = served.turn = turn or served.turn or self._turns.infer(now)
        else:
            step.turn = turn or self._turns.infer(now)
        if parent:
            step.turn.continue_session(parent.step.turn)
        return why

    def _end_wait(self, earlier: Step, prompt: Prompt) -> None:
        """Its tools have answered, whether or not this call is now allowed."""
        if earlier.sequel is None:
            earlier.sequel = hash(prompt.history)
        if earlier.tool_calls:
            self._conversations.stop_waiting(earlier)
            if earlier.guesses:
                self._parents.confirm(earlier)


def _follow(earlier: Step, step: Step, prompt: Prompt, why: Why) -> None:
    step.conversation_id = earlier.conversation_id
    step.cache_seconds, step.cache_expires = earlier.cache_seconds, earlier.cache_expires
    if why.cause in ("transport_retry", "resend"):
        step.prefix = earlier.prefix  # a failed attempt cached nothing
    else:
        step.prefix = prefixes.compare_with_earlier(step, prompt, earlier)
    step.has_bare_result = earlier.has_bare_result or (why.cause == "tool_result" and not step.before_note)
    if why.cause == "first":
        step.doubted = False
    else:
        step.input, step.runs_commands = earlier.input, earlier.runs_commands or why.exchange is not None
    earlier.answered, earlier.history = True, None


def _describe_sequel(call: Call, prompt: Prompt, why: Why, turn: Turn) -> None:
    call.provoked_by, call.layer = why.provoked_by, why.layer
    if why.cause == "tool_result":
        if why.exchange:
            call.tool_results = read_command_output(*why.exchange, turn, call.agent)
        else:
            call.tool_results = read_tool_results(prompt, why.after, turn, call.agent)
        if why.after:
            mark_untimed(call.tool_results, why.after)
