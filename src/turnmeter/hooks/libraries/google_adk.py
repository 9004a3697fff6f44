"""Google's Agent Development Kit: a runner's invocation is a turn. A live session holds many, so it is not hooked."""

from typing import Any

from turnmeter.hooks.patches import around, runs, summarises
from turnmeter.recorder.libraries import Layer, Library
from turnmeter.recorder.mail.names import agent_name
from turnmeter.recorder.regions import Region, framework_region
from turnmeter.recorder.tool_runs import ToolTimer

_NAME = "google-adk"


def _invocation(runner: Any, *, user_id: str, session_id: str, **kwargs: Any) -> Region:
    return framework_region(agent_name(runner.agent.name), None, (runner.app_name, user_id, session_id), _NAME)


def _flow(flow: Any, invocation_context: Any) -> Region:
    name = agent_name(invocation_context.agent.name)
    return framework_region(name, name, layer=_NAME)


def _tool(tool: Any, args: Any, tool_context: Any) -> ToolTimer:
    return ToolTimer(tool.name, args)


LIBRARY = Library(
    tried="2.17",
    hooks={
        "google.adk.runners": lambda module: runs(module.Runner, "run_async", _invocation),
        "google.adk.flows.llm_flows.base_llm_flow": lambda module: runs(module.BaseLlmFlow, "run_async", _flow),
        "google.adk.flows.llm_flows.tools._caller": lambda module: around(
            module, "_call_tool_async", _tool, ToolTimer.returned
        ),
        "google.adk.apps.llm_event_summarizer": lambda module: summarises(
            module.LlmEventSummarizer, "maybe_summarize_events"
        ),
    },
    layers=(
        Layer(
            _NAME,
            "reask",
            "max_llm_calls in ADK's RunConfig",
            openings=('{"error": "Validation Error found:',),
            proof="set_model_response",
        ),
    ),
    answer_tools=("set_model_response",),
)
