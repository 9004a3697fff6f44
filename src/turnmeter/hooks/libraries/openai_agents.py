"""OpenAI Agents SDK. Its trace processors get nothing when tracing is off, so the runner itself is hooked."""

from contextvars import ContextVar
from importlib import import_module
from types import ModuleType
from typing import Any

from turnmeter.hooks.libraries.openai_agents_mail import handed_off, handing_off
from turnmeter.hooks.libraries.retry_layers import before_backoff
from turnmeter.hooks.patches import around, before, reject_next
from turnmeter.recorder.libraries import Layer, Library
from turnmeter.recorder.mail.names import agent_name
from turnmeter.recorder.regions import Region, framework_region
from turnmeter.recorder.tool_runs import ToolTimer

_running_tool: ContextVar[ToolTimer | None] = ContextVar("turnmeter.running_tool", default=None)


def _run(runner: Any, starting_agent: Any, *args: Any, **kwargs: Any) -> Region:
    name = agent_name(starting_agent.name)
    session = getattr(kwargs.get("session"), "session_id", None) or kwargs.get("conversation_id")
    return framework_region(name, name, session or getattr(kwargs.get("run_config"), "group_id", None), "openai-agents")


def _streamed_run(starting_input: Any, streamed_result: Any, starting_agent: Any, *args: Any, **kwargs: Any) -> Region:
    return _run(None, starting_agent, **kwargs)


def _step(streamed_result: Any = None, bindings: Any = None, *args: Any, **kwargs: Any) -> Region:
    """One model call and its tools. After a handoff, the agent is another."""
    return _run(None, bindings.public_agent)


def _tool(*, function_tool: Any, arguments: str, **kwargs: Any) -> ToolTimer:
    _running_tool.set(timer := ToolTimer(function_tool.name, arguments))
    return timer


def _tool_failed(*, error: BaseException, **kwargs: Any) -> None:
    """The SDK turns a tool's exception into a result for the model."""
    if timer := _running_tool.get():
        timer.error_type = type(error).__name__
    if type(error).__name__ == "ModelBehaviorError":  # the arguments were not valid
        reject_next("openai-agents")


def _hook(run: ModuleType) -> None:
    loop, tool = import_module("agents.run_internal.run_loop"), import_module("agents.tool")
    around(run.AgentRunner, "run", _run)
    around(loop, "start_streaming", _streamed_run)
    around(loop, "run_single_turn", _step)
    around(loop, "run_single_turn_streamed", _step)
    around(tool, "_invoke_function_tool_with_metadata", _tool, lambda timer, result: timer.returned(result.output))
    before(tool, "maybe_invoke_function_tool_failure_error_function", _tool_failed)
    around(import_module("agents.run_internal.turn_resolution"), "execute_handoffs", handing_off, handed_off)


_RETRY = "agents.run_internal.model_retry"
_SETTING = "max_retries in the Agents SDK's ModelRetrySettings"
LIBRARY = Library(
    tried="0.30",
    user_agent="Agents/Python",
    hooks={"agents.run": _hook, _RETRY: lambda retry: before(retry, "_sleep_for_retry", before_backoff)},
    layers=(
        Layer("openai-agents", "resend", _SETTING, (_RETRY,), precedence=4),
        Layer("openai-agents", "reask", "max_turns in the Agents SDK's run"),
    ),
)
