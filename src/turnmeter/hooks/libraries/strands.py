"""Strands Agents: an invocation of an agent, a graph or a swarm is a turn."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

from turnmeter.hooks.patches import Function, patch, runs, summarises
from turnmeter.recorder.libraries import Layer, Library
from turnmeter.recorder.mail.names import agent_name
from turnmeter.recorder.regions import Region, framework_region
from turnmeter.recorder.tool_runs import ToolTimer

_NAME = "strands"
_DEFAULT_NAME = "Strands Agents"


def _invocation(agent: Any, /, *args: Any, **kwargs: Any) -> Region:
    name = None if agent.name == _DEFAULT_NAME else agent_name(agent.name)
    # With no manager, its id is new for each Agent, even one that is given a conversation's history.
    return framework_region(name or "Agent", name, agent.session_id if agent._session_manager else None, _NAME)


def _team(team: object, /, *args: Any, **kwargs: Any) -> Region:
    return framework_region(type(team).__name__, None, layer=_NAME)


def _tool_stream(original: Function) -> Function:
    async def stream(tool: Any, tool_use: Any, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        timer = ToolTimer(tool.tool_name, tool_use.get("input"))
        async with aclosing(original(tool, tool_use, *args, **kwargs)) as events:
            async for event in events:
                if result := getattr(event, "tool_result", None):  # its reader may go no further
                    timer.returned(
                        "".join([str(block.get("text", "")) for block in result.get("content", ())]) or result
                    )
                    timer.finish(getattr(event, "exception", None))
                yield event

    return stream


_SUMMARISER = "strands.agent.conversation_manager.summarizing_conversation_manager"
_ASKS_AGAIN = (
    "You must format the previous response as structured output",
    "Validation failed for ",
    "Error: Validation failed for input parameters",
)
LIBRARY = Library(
    tried="1.72",
    hooks={
        "strands.agent.agent": lambda module: runs(module.Agent, "stream_async structured_output_async", _invocation),
        "strands.multiagent.graph": lambda module: runs(module.Graph, "stream_async", _team),
        "strands.multiagent.swarm": lambda module: runs(module.Swarm, "stream_async", _team),
        "strands.tools.decorator": lambda module: patch(module.DecoratedFunctionTool, "stream", _tool_stream),
        _SUMMARISER: lambda module: summarises(module.SummarizingConversationManager, "_generate_summary"),
    },
    layers=(
        Layer(_NAME, "reask", "limits in the Strands Agent's invocation", openings=_ASKS_AGAIN),
        Layer(_NAME, "resend", "max_attempts in the Strands Agent's retry_strategy"),
    ),
    acceptances=("Successfully validated ",),
)
