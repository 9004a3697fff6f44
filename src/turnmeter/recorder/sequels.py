"""Reads a request that goes on with a conversation: is it a tool's result, a complaint, or new input?"""

from collections.abc import Sequence

from msgspec import Struct

from turnmeter.events.calls import Cause
from turnmeter.recorder import signs
from turnmeter.recorder.libraries import Libraries
from turnmeter.recorder.prompts import Prompt
from turnmeter.recorder.scopes import Caller, Typed
from turnmeter.recorder.steps import Step
from turnmeter.wire.request import MEDIA, REPLY, TOOL_CALL, TOOL_RESULT, USER, Part

TOO_FAST_TO_TYPE_SECONDS = 1.0
_PAUSES = ("pause_turn", "compaction", "max_tokens", "server_timeout")
_CUTS = ("length", "max_tokens", "max_output_tokens", "MAX_TOKENS")
_JSON = ("{", "[", "```json")


class Why(Struct, gc=False):
    cause: Cause
    after: Step | None = None  # the call whose conversation it continues
    provoked_by: str | None = None
    layer: str | None = None
    exchange: tuple[str, str] | None = None  # a call and its output, where both are plain text


class Sequel(Struct, gc=False):
    step: Step
    prompt: Prompt
    caller: Caller
    earlier: Step | None
    now: float
    libraries: Libraries

    def explain(self) -> Why:
        new, earlier = self.prompt.new, self.earlier
        self.step.doubted = earlier is not None and earlier.doubted
        if not new:
            return Why("tool_result" if earlier and earlier.stop_reason in _PAUSES else "first", earlier)
        if not (results := self.prompt.results()):
            return self._after_text(new[-1])
        if earlier and earlier.turn.stopped and self._was_followed() and not self._in_one_turn():
            return Why("first", earlier)  # wherever the new message was put among what the stop left behind
        if self._has_new_requester() and isinstance(self.step.requester, Typed) and not self._in_one_turn():
            return Why("first", earlier)  # the tool asked the user
        if new[-1].kind == TOOL_RESULT:
            return self._rejection(results) or Why("tool_result", earlier)
        return (not self._was_followed() and self._worded_by_library(new[-1])) or self._after_results(results)

    def explain_unanswered(self) -> Why:
        """The request leaves out the model's last answer, if there was one."""
        for last in self.prompt.new[-1:]:
            if complaint := self._worded_by_library(last) or self._complaint(last.text):
                return complaint
        near = self.earlier and self.earlier.worker == self.step.worker and not self._has_new_requester()
        return Why("first", self.earlier if near or self.prompt.reply else None)

    def explain_same_request(self) -> Why | None:
        """A structured answer was given, and is asked for again at once."""
        earlier = self.earlier
        assert earlier
        in_a_loop = not self.caller.scope and earlier.turn.origin == "inferred" and earlier.worker == self.step.worker
        if not (self._in_one_turn() or (in_a_loop and self._by_program())):
            return None
        self.step.doubted = self.step.worker is None and not self.caller.scope  # at the proxy, it may be another user
        return self._reask(None)

    def _in_one_turn(self) -> bool:
        scope = self.caller.scope
        return scope is not None and (self.earlier.turn is scope.turn if self.earlier else scope.turn.used)

    def _has_new_requester(self) -> bool:
        return self.earlier is not None and self.earlier.requester != self.step.requester

    def _by_program(self) -> bool:
        """A person who pastes a validation error as a new question has not rejected an answer."""
        if self._in_one_turn():
            return True
        at_once = self.earlier is not None and self.now - self.earlier.ended < TOO_FAST_TO_TYPE_SECONDS
        return at_once and not self._has_new_requester()

    def _reask(self, layer: str | None) -> Why:
        return Why("reask", self.earlier, "validation", layer or self.libraries.running(self.caller.scope, "reask"))

    def _worded_by_library(self, part: Part) -> Why | None:
        layer = part.text.startswith(self.libraries.openings) and self.libraries.asking_again_with(part.text)
        return self._reask(layer) if layer and (self.earlier or self.prompt.reply or self._in_one_turn()) else None

    def _after_text(self, last: Part) -> Why:
        if worded := self._worded_by_library(last):
            return worded
        if signs.is_output(last.text):
            return self._command_output(last)
        if complaint := self._complaint(last.text):
            return complaint
        if self.earlier and self._ran_reply(self.earlier, last.text):
            return self._command_output(last)
        return Why("first", self.earlier)

    def _complaint(self, text: str) -> Why | None:
        if self.earlier and self._by_program():
            if self.earlier.stop_reason in _CUTS and signs.nudges(text):
                return Why("tool_result", self.earlier)
            if signs.complains(text) or (self.earlier.opening.startswith(_JSON) and signs.corrects(text)):
                return self._reask(None)
        return None

    def _rejection(self, results: list[Part]) -> Why | None:
        """Results that send an answer, or a tool's arguments, back."""
        tools, rejected = self._tools(), True
        for result in results:
            if worded := self._worded_by_library(result):
                return worded
            rejected = rejected and _faults_call(result, tools, self.step.catalog.count)
        return self._reask(None) if rejected or self._gave_answer(tools) else None

    def _tools(self) -> Sequence[str]:
        called = [part.tool or "" for part in self.prompt.reply if part.kind == TOOL_CALL]
        return called or (self.earlier.tool_calls if self.earlier else ())

    def _gave_answer(self, tools: Sequence[str]) -> bool:
        """Through a tool that is still forced, or that a library takes its structured output from."""
        if (forced := self.step.forced_tool) and self.earlier and self.earlier.forced_tool == forced:
            return forced in tools
        return len(tools) == 1 and tools[0].startswith(self.libraries.answer_tools)

    def _was_followed(self) -> bool:
        """Another request has brought these results already, and then failed or was refused."""
        return self.earlier is not None and self.earlier.sequel not in (None, hash(self.prompt.history))

    def _said(self) -> list[Part]:
        """The user's messages at the end, less the notes that a harness adds to every request."""
        new, earlier = self.prompt.new, self.earlier
        start = max((at + 1 for at, part in enumerate(new) if part.kind == TOOL_RESULT), default=0)
        repeats_note = (
            earlier and earlier.before_note and self.step.before_note and earlier.last_input == self.step.last_input
        )
        said = new[start : -1 if repeats_note and not self._restates_input(new[-1]) else None]
        return [part for part in said if part.kind == USER and not signs.is_aside(part.text)]

    def _inputs(self) -> list[Part]:
        """The user's earlier messages that trail no tool's result."""
        parts = self.prompt.parts[: -len(self.prompt.new)]
        return [
            part
            for at, part in enumerate(parts)
            if part.kind == USER and (at == 0 or parts[at - 1].kind not in (TOOL_RESULT, MEDIA, USER))
        ]

    def _restates_input(self, part: Part) -> bool:
        return any(signs.template(each.text) == signs.template(part.text) for each in self._inputs())

    def _after_results(self, results: list[Part]) -> Why:
        """A user's message after a tool's result is a reminder from the harness, or else the next input."""
        earlier, scope = self.earlier, self.caller.scope
        goes_on, begins = self._rejection(results) or Why("tool_result", earlier), Why("first", earlier)
        said, new_run = self._said(), scope is not None and not self._in_one_turn()
        if not (said or (new_run and self.prompt.new[-1].kind == USER)):
            self.step.doubted = False
            return goes_on
        text, tools = (said or self.prompt.new)[-1].text, self._tools()
        if self._gave_answer(tools) or results[-1].text.startswith(self.libraries.acceptances):
            return self._reask(None) if self._by_program() and signs.complains(text) else begins
        if self._in_one_turn() or signs.is_output(text):
            return goes_on
        if new_run or earlier is None or self._has_new_requester() or self._was_followed():
            return begins
        if signs.is_question(text) or self._restates_input(said[-1]):
            return begins
        if signs.nudges(text) or signs.asks_for_summary(text) or any(part.kind == MEDIA for part in self.prompt.new):
            return goes_on
        if earlier.has_bare_result or earlier.before_note:
            return begins  # a reminder follows every result, and reads the same each time
        if not self._by_program() or all(
            signs.names_an_answer(tool) or signs.may_name_a_schema(tool) for tool in tools
        ):
            return begins
        self.step.doubted = True
        return goes_on

    def _command_output(self, last: Part) -> Why:
        """Agents that call tools in their text get the results as the user's messages."""
        reply = self._reply()
        command = signs.called_in(reply, "action") or signs.called_in(reply, "code")
        is_typed = self._has_new_requester() and not self._in_one_turn()
        if is_typed or (command is None and (signs.is_question(reply) or self._is_in_input_markup(last.text))):
            return Why("first", self.earlier)
        is_programs = command or signs.markup(last.text) or self._in_one_turn() or self._has_run()
        if not is_programs and signs.is_final(reply):
            return Why("first", self.earlier)  # output that someone has pasted, or the next line of a batch
        return Why("tool_result", self.earlier, exchange=(reply, last.text))

    def _has_run(self) -> bool:
        """A subprocess has been started since the reply."""
        return self.earlier is not None and self.caller.command_at >= self.earlier.ended

    def _reply(self) -> str:
        return "".join([part.text for part in self.prompt.reply if part.kind == REPLY])

    def _ran_reply(self, earlier: Step, text: str) -> bool:
        """The reply held a command, and this unlabelled text has come of it."""
        if not signs.may_call(reply := self._reply()):
            return False
        ran = self._has_run()
        as_before = earlier.runs_commands or earlier.last_input == self.step.last_input
        if not (ran or as_before) and (signs.is_prose(text) or not self._by_program()):
            return False
        marked = signs.markup(text)
        if signs.is_question(text) or self._was_followed() or (marked and self._is_in_input_markup(text)):
            return False
        if ran or marked:
            return bool(signs.called_in(reply, "action") or signs.called_in(self._reply(), "code"))
        return (self._by_program() or not signs.is_prose(text)) and bool(signs.called_in(self._reply(), "action"))

    def _is_in_input_markup(self, text: str) -> bool:
        """Some programs wrap each input in a template, as they did the first."""
        first = next((part for part in self.prompt.parts if part.kind == USER), None)
        opening = signs.markup(text) or text.partition(":")[0]
        return first is not None and first is not self.prompt.new[-1] and first.text.lstrip().startswith(opening)


def _faults_call(result: Part, tools: Sequence[str], declared: int | None) -> bool:
    """The model's call was at fault, as opposed to the tool failing."""
    if result.failed:
        is_schema = declared == 1 and all(map(signs.may_name_a_schema, tools))
        if is_schema or signs.faults_arguments(result.text) or all(map(signs.names_an_answer, tools)):
            return True
    return signs.faults_signature(result.text, tools)
