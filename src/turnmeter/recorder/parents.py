"""Finds the turn of a call that continues no conversation: a sub-agent's, a summariser's, or a next stage's."""

from collections import Counter

from msgspec import Struct

from turnmeter.recorder import signs
from turnmeter.recorder.conversations import Conversations
from turnmeter.recorder.frames import is_application, library_entry, stack
from turnmeter.recorder.prompts import Prompt, digest
from turnmeter.recorder.recent import Recent
from turnmeter.recorder.scopes import Caller
from turnmeter.recorder.sequels import TOO_FAST_TO_TYPE_SECONDS, Why
from turnmeter.recorder.steps import Step
from turnmeter.wire.request import USER, Part

_WAIT_SECONDS = 900.0
_QUOTE_CHARS = 8  # anything shorter is found by chance
_DISTANT_QUOTE_CHARS = 24  # where nothing else ties the two calls together
_SEARCHED_CHARS = 32_768


class Parent(Struct, gc=False):
    step: Step
    joins_turn: bool = True  # or else it only shares the session
    in_tool: bool = False
    doubtful: bool = False  # it may be new input after all, so the parent's budget must not refuse it
    why: Why | None = None  # if the call goes on from the parent's answer, though it resends no conversation


class Parents:
    """The caller holds the lock."""

    def __init__(self, conversations: Conversations) -> None:
        self._conversations = conversations
        self._waiting, self._summaries = conversations.waiting, conversations.summaries
        self._delegating: Recent[str, None] = Recent(1024)  # tools in which a model has been seen to be called

    def confirm(self, answered: Step) -> None:
        """The tools in which calls were only guessed to be have now returned."""
        self._delegating.update(dict.fromkeys(answered.tool_calls))

    def find(self, step: Step, prompt: Prompt, caller: Caller, earlier: Step | None, now: float) -> Parent | None:
        """`earlier` is the call whose conversation this one continues with what looks like new input."""
        last = caller.last if caller.last and caller.last.requester == step.requester else None
        entry, caller.entry = caller.entry, None
        if self._summaries and (parent := self._of_summary(step, prompt, earlier, now)):
            return parent
        if last and entry and entry is library_entry() and _goes_on_in_library(last, step, prompt):
            caller.entry = entry
            return Parent(last)
        if earlier:
            prepared = last and last.reads_transcript and last.turn.session_id == earlier.turn.root().session_id
            return Parent(last) if last and prepared and _is_at_once(last, now) else None
        asked, summarises = "", False
        for part in prompt.new if prompt.reply else prompt.parts:
            if part.kind == USER:
                asked += "\n" + part.text[:_SEARCHED_CHARS]
            if part.kind <= USER and "ummar" in part.text[: signs.SUMMARY_CHARS]:
                summarises = summarises or signs.asks_for_summary(part.text)
        parent = self._waiting_for(step, asked, caller, last, now) if self._waiting else None
        if last and not (parent or caller.scope):
            if 0 < last.turn.stem[0] < prompt.new_input_chars and last.system == step.system:
                parent = _rewritten(last, prompt.new[-1].text, now)
            if not parent and len(last.opening) >= _QUOTE_CHARS and last.opening in asked:
                parent = _next_stage(last, step, asked, summarises, now)
                caller.entry = library_entry() if parent.joins_turn else None
        if summarises and (parent := parent or self._of_transcript(prompt)):
            step.summariser = True
        return parent

    def _of_summary(self, step: Step, prompt: Prompt, earlier: Step | None, now: float) -> Parent | None:
        """The summariser whose answer this request takes up, to go on with what it was doing."""
        while self._summaries and now - self._summaries[0].ended >= _WAIT_SECONDS:
            self._summaries.popleft()
        for each in reversed(self._summaries):
            if each is not earlier and _quotes(prompt.parts, each.opening):
                self._summaries.remove(each)
                at_once = now - each.ended < TOO_FAST_TO_TYPE_SECONDS
                return Parent(each, joins_turn=at_once and each.requester == step.requester)
        return None

    def _of_transcript(self, prompt: Prompt) -> Parent | None:
        """The latest call of the session whose replies a summariser is given, if one stands out."""
        text = "\n".join([part.text[:_SEARCHED_CHARS] for part in prompt.parts])
        quoted = [
            each for each in self._conversations.latest() if len(each.opening) >= _QUOTE_CHARS and each.opening in text
        ]
        sessions = Counter(each.turn.root().session_id for each in quoted).most_common(2)
        if not sessions or (len(sessions) > 1 and sessions[0][1] == sessions[1][1]):
            return None
        latest = next(each for each in quoted if each.turn.root().session_id == sessions[0][0])
        return Parent(latest, joins_turn=False)

    def _waiting_for(self, step: Step, asked: str, caller: Caller, last: Step | None, now: float) -> Parent | None:
        """The call whose tool is running here."""
        own = last
        while own and own not in self._waiting:
            own = own.parent
        if own and (own.role() == step.role() or not _is_waiting(own, now)):
            own = None
        if own and _passes_on(own, asked, _QUOTE_CHARS):
            return Parent(own, in_tool=True)
        if own and _has_answered(own):
            own = None
        if own and _is_on_stack(own.tool_calls):
            return Parent(own, in_tool=True)
        for each in reversed(self._waiting):
            # Two users of one agent may have different system prompts, so only other tools make another agent.
            is_candidate = each.catalog is not step.catalog and each.requester == step.requester
            if is_candidate and _is_waiting(each, now) and _passes_on(each, asked, _DISTANT_QUOTE_CHARS):
                return Parent(each, in_tool=True)
        if own and not (caller.scope or own.turn.stopped):
            if all(tool in self._delegating for tool in own.tool_calls):
                return Parent(own, in_tool=True)
            if own.guesses < len(own.tool_calls):
                own.guesses += 1
                return Parent(own, in_tool=True, doubtful=True)
        return None


def _next_stage(last: Step, step: Step, asked: str, summarises: bool, now: float) -> Parent:
    """A prompt that holds the answer just given is the program's: a critic, an extractor, or a complaint."""
    at_once = _is_at_once(last, now)
    if summarises:  # before the next answer, unless the input is known to be the same
        return Parent(last, joins_turn=at_once and step.requester is not None)
    step.reads_transcript = signs.is_transcript(asked, asked.find(last.opening))
    if step.reads_transcript or not at_once:
        return Parent(last, joins_turn=False)
    if signs.complains(asked):
        return Parent(last, why=Why("reask", last, "validation"))
    # Each input comes round to the same stages, but a further round of one input still starts with that input.
    stages = last.turn.stages or (last.role(),)
    if step.role() not in stages:
        last.turn.stages = (*stages, step.role())
        return Parent(last)
    begins_round = step.role() == stages[0]
    return Parent(
        last,
        joins_turn=step.role() != last.role() and (not begins_round or _added_to_input(last, asked[1:]) is not None),
    )


def _rewritten(last: Step, text: str, now: float) -> Parent | None:
    """The turn's input again in one message, with a tool's output or a complaint added."""
    added = _added_to_input(last, text)
    if added is None or last.turn.origin != "inferred" or signs.is_transcript(added, 0):
        return None
    if (exchange := signs.last_exchange(added)) and signs.called_in(exchange[0], "action"):
        return Parent(last, why=Why("tool_result", last, exchange=exchange))
    if now - last.ended < TOO_FAST_TO_TYPE_SECONDS and signs.complains(added):
        return Parent(last, why=Why("reask", last, "validation"))
    return None


def _added_to_input(last: Step, text: str) -> str | None:
    chars, expected = last.turn.stem
    return text[chars:] if digest(text[:chars]) == expected else None


def _goes_on_in_library(last: Step, step: Step, prompt: Prompt) -> bool:
    """One call of a library starts a stopped task again, or hands one agent's answer to another."""
    if last.turn.stopped:
        return last.turn.opening == step.history
    return bool(last.opening) and any(last.opening in part.text for part in prompt.new)


def _is_at_once(last: Step, now: float) -> bool:
    return now - last.ended < TOO_FAST_TO_TYPE_SECONDS and last.turn.origin == "inferred" and not last.turn.stopped


def _is_waiting(step: Step, now: float) -> bool:
    """After a stop, only the tools that were called beside the stopped one are still to come."""
    if step.turn.stopped:
        return now - step.turn.failed_at < TOO_FAST_TO_TYPE_SECONDS
    return now - step.ended < _WAIT_SECONDS


def _quotes(parts: list[Part], opening: str) -> bool:
    return len(opening) >= _QUOTE_CHARS and any(opening in part.text for part in parts)


def _has_answered(step: Step) -> bool:
    """Through a tool, for whose result nobody may be waiting."""
    return all(signs.names_an_answer(tool) or signs.may_name_a_schema(tool) for tool in step.tool_calls)


def _is_on_stack(tools: tuple[str, ...]) -> bool:
    """Only as the program's own function: libraries have a `run` or a `send` on every stack."""
    return any(frame.f_code.co_name in tools and is_application(frame) for frame in stack())


def _passes_on(waiting: Step, asked: str, least_chars: int) -> bool:
    """A sub-agent's prompt is, or holds, an argument of the tool call that started it."""
    if isinstance(waiting.arguments, str):
        waiting.arguments = signs.phrases(waiting.arguments)
    return any(
        phrase in asked if len(phrase) >= least_chars else len(phrase) > 3 and asked.endswith(f"\n{phrase}")
        for phrase in waiting.arguments
    )
