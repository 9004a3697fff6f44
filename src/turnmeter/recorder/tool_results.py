"""The tool answers that a request carries for the first time."""

import re
from collections import Counter

from turnmeter.events.calls import ToolResult
from turnmeter.recorder import signs
from turnmeter.recorder.prompts import Prompt
from turnmeter.recorder.steps import Step
from turnmeter.recorder.turns import Turn
from turnmeter.wire.reply import MAX_TOOL_CALLS, tool_name
from turnmeter.wire.request import TOOL_CALL

LOOP_REPEATS = 2  # the third identical answer
# What platforms give the model in place of a result, such as ElevenLabs for a tool that expects no response.
_STOCK_PHRASE = r"(?i)\W*(client )?tool\b(.{0,80}\b(called|executed|ran|completed) successfully| called)\W*"
_STOCK_PHRASE_CHARS = 160


def is_stock_phrase(text: str) -> bool:
    return len(text) < _STOCK_PHRASE_CHARS and re.fullmatch(_STOCK_PHRASE, text) is not None


def read_tool_results(prompt: Prompt, earlier: Step | None, turn: Turn, agent: str | None) -> tuple[ToolResult, ...]:
    calls = [part for part in prompt.reply if part.kind == TOOL_CALL]
    by_id = {call.call_id: call for call in calls if call.call_id}
    called = earlier.tool_calls if earlier else ()  # all that is known where the provider holds the history
    found = []
    for index, result in enumerate(prompt.results()[:MAX_TOOL_CALLS]):
        call = by_id.get(result.call_id or "") or (calls[index] if index < len(calls) else None)
        name = result.tool or (call.tool if call else called[index] if index < len(called) else None)
        found.append(_read(name, call.text if call else None, result.text, turn, agent))
    return tuple(found)


def read_command_output(reply: str, output: str, turn: Turn, agent: str | None) -> tuple[ToolResult, ...]:
    """The reply called the tool in its text."""
    tool = signs.called_in(reply, "action") or signs.called_in(reply, "code") or "command"
    return (_read(tool, signs.call_in(reply), output, turn, agent),)


def _read(name: str | None, arguments: str | None, text: str, turn: Turn, agent: str | None) -> ToolResult:
    tool = tool_name(name) if name else None
    repeats = 0 if arguments is None else turn.count_tool_answer(hash((name, arguments, text)))
    if repeats == LOOP_REPEATS:
        message = f"keeps calling {tool} with the same arguments and result"
        turn.home.alerts.send("loop", message, turn.id, turn.name, agent)
    return ToolResult(tool=tool, chars=len(text), stock=is_stock_phrase(text), repeats=repeats)


def mark_untimed(results: tuple[ToolResult, ...], earlier: Step) -> None:
    """Those whose run no hook has timed. A hook may know a tool by another name than the model does."""
    timed = earlier.turn.root().timed_tools
    for result in sorted(results, key=lambda result: result.tool not in timed) if timed else results:
        if timed:
            timed -= Counter([result.tool if result.tool and result.tool in timed else next(reversed(timed))])
        else:
            result.untimed = True
