"""The tool answers that a request carries for the first time."""

import re

from turnmeter.events.calls import ToolResult
from turnmeter.recorder.alerts import alert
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
        tool = tool_name(name) if name else None
        repeats = turn.count_tool_answer(hash((name, call.text, result.text))) if call else 0
        if repeats == LOOP_REPEATS:
            alert("loop", f"keeps calling {tool} with the same arguments and result", turn.id, turn.name, agent)
        found.append(ToolResult(tool=tool, chars=len(result.text), stock=is_stock_phrase(result.text), repeats=repeats))
    return tuple(found)
