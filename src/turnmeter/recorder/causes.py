"""Why a call was made, and which library made it."""

import re
import sys
import time
from collections.abc import Mapping
from types import FrameType

from msgspec import Struct

from turnmeter.events.calls import Cause
from turnmeter.recorder.conversations import conversations
from turnmeter.recorder.prompts import Prompt
from turnmeter.recorder.scopes import Scope
from turnmeter.recorder.steps import Step
from turnmeter.wire.request import TOOL_CALL, TOOL_RESULT, USER, Part

# How each library opens the message with which it asks again. The tests hold these against the real libraries.
_REASK_OPENINGS = {
    "Validation Error": "instructor",
    "Correct your JSON": "instructor",
    '{"error": "Validation Error': "instructor",
    "Error: Failed to parse structured output": "langchain",
    "Error: Model incorrectly returned multiple structured": "langchain",
    "Your previous response failed the application's validation": "pydantic-ai",
    "Please include your response in a tool call": "pydantic-ai",
    "<system>Please include your response in a tool call": "pydantic-ai",
    "Validation feedback:": "pydantic-ai",
    "Error while parsing the output:": "llama-index",
}
_OPENINGS = tuple(_REASK_OPENINGS)
_COMPLAINTS = (
    *("validation error", "validation fail", "failed to validate", "failed validation", "jsondecodeerror"),
    *("failed to parse", "could not parse", "could not be parse", "not match the schema", "not match the format"),
    *("invalid json", "invalid output", "invalid response", "invalid answer", "invalid format"),
    *("not valid", "not a valid", "n't valid", "n't a valid", "was invalid", "is invalid"),
)
_TOO_FAST_TO_TYPE_SECONDS = 1.0
_OUTPUT_TOOL = "final_result"  # pydantic-ai's
_PAUSES = ("pause_turn", "compaction", "max_tokens", "server_timeout")

# The module prefixes of retry loops. Those that are built on tenacity come before it.
_RESENDERS = {
    "langchain.agents.middleware.model_retry": "langchain.middleware",
    "langchain_core.runnables.retry": "langchain.with_retry",
    "dspy.clients.execution": "dspy",
    "litellm": "litellm",
    "instructor": "instructor",
    "tenacity": "tenacity",
    "agents.run_internal.model_retry": "openai-agents",
    "langgraph.pregel._retry": "langgraph",
}
_FALLBACKS = {
    "langchain_core.runnables.fallbacks": "langchain.fallbacks",
    "langchain.agents.middleware.model_fallback": "langchain.middleware",
    "pydantic_ai.models.fallback": "pydantic-ai",
    "litellm": "litellm",
}


class Why(Struct, gc=False):
    cause: Cause
    after: Step | None = None
    provoked_by: str | None = None
    layer: str | None = None


FIRST = Why("first")


def explain(step: Step, prompt: Prompt, scope: Scope | None, headers: Mapping[str, str]) -> Why:
    """The caller holds the lock."""
    turn = scope.turn if scope else None
    rejected = scope.take_rejection() if scope and scope.rejections else None
    if step.last_input in conversations.failures:
        sdk = _retrying_sdk(headers)
        if failed := conversations.repeated_by(step, turn, sdk is not None):
            if sdk:
                return Why("transport_retry", failed, failed.failure, sdk)
            cause: Cause = "resend" if failed.model == step.model else "fallback"
            return Why(cause, failed, failed.failure, rejected.layer if rejected else _layer(cause, headers))
    earlier, continues = None, prompt.reply or step.follows
    if len(prompt.new) > 1 and _asks_again(prompt.new[-1]):
        earlier = conversations.asked_again_by(step, prompt)
    if continues and not earlier:
        earlier = conversations.answered_by(step, prompt, turn)
    if rejected:
        return Why("reask", earlier, rejected.error_type, rejected.layer)
    if not (earlier or continues):
        return FIRST
    if not prompt.new:
        return Why("tool_result" if earlier and earlier.stop_reason in _PAUSES else "first", earlier)
    return _explain_continuation(step, prompt, earlier, scope)


def _explain_continuation(step: Step, prompt: Prompt, earlier: Step | None, scope: Scope | None) -> Why:
    last, results = prompt.new[-1], prompt.results()
    # A person who pastes a validation error as a new question has not rejected an answer.
    by_program = earlier is not None and (
        time.monotonic() - earlier.ended < _TOO_FAST_TO_TYPE_SECONDS
        or (scope is not None and earlier.turn is scope.turn)
    )
    for part in (*results, last):
        if part.text.startswith(_OPENINGS) and (by_program or _is_library_text(part)):
            layer = next(layer for opening, layer in _REASK_OPENINGS.items() if part.text.startswith(opening))
            if part.kind != TOOL_RESULT or layer != "instructor" or "Recall the function" in part.text:
                return Why("reask", earlier, "validation", layer)
    if not results and _observes(prompt):
        return Why("tool_result", earlier)
    if not results:
        return Why("reask", earlier, "validation") if by_program and _complains(last) else Why("first", earlier)
    called = [part.tool or "" for part in prompt.reply if part.kind == TOOL_CALL] or (earlier and earlier.tool_calls)
    answers_output = bool(called) and all(tool.startswith(_OUTPUT_TOOL) for tool in called or ())
    if last.kind == USER and (answers_output or results[-1].text.startswith("Returning structured response")):
        return Why("first", earlier)  # the last turn's accepted answer, and then a new question
    if answers_output:
        return Why("reask", earlier, "validation", "pydantic-ai")
    if step.forced_tool and earlier and earlier.forced_tool == step.forced_tool and step.forced_tool in (called or ()):
        return Why("first", earlier) if last.kind == USER else Why("reask", earlier, "validation")
    return Why("tool_result", earlier)


def _observes(prompt: Prompt) -> bool:
    """In the ReAct style, a tool's call and its result are plain text. smolagents adds a next run's task to both."""
    text = prompt.new[-1].text
    if not text.startswith("Observation:") or "\nNew task:\n" in text:
        return False
    return any("Action:" in part.text or "Calling tools:" in part.text for part in prompt.reply)


def _is_library_text(part: Part) -> bool:
    return not part.text.startswith("Validation ") or "Recall the function" in part.text


def _asks_again(part: Part) -> bool:
    return part.kind == USER and (part.text.startswith(_OPENINGS) or _complains(part))


def _complains(part: Part) -> bool:
    return any(map(part.text[:200].lower().__contains__, _COMPLAINTS))


def _retrying_sdk(headers: Mapping[str, str]) -> str | None:
    if headers.get("x-stainless-retry-count", "0") != "0":
        user_agent = headers.get("user-agent", "").lower()
        return next((sdk for sdk in ("anthropic", "openai") if sdk in user_agent), "stainless")
    attempt = re.search(r"attempt=(\d+)", headers.get("amz-sdk-request", ""))
    return "botocore" if attempt and attempt[1] != "1" else None


def _layer(cause: Cause, headers: Mapping[str, str]) -> str | None:
    """The retry loop on the stack. This runs only for a repeat, so its cost does not matter."""
    if cause == "resend" and "google-genai" in headers.get("user-agent", ""):
        return "google-genai"
    modules = set()
    frame: FrameType | None = sys._getframe()
    while frame:
        modules.add(str(frame.f_globals.get("__name__")))
        frame = frame.f_back
    layers = _RESENDERS if cause == "resend" else _FALLBACKS
    return next((layer for prefix, layer in layers.items() if any(name.startswith(prefix) for name in modules)), None)
