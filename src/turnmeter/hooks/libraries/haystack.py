"""Haystack: a run of a pipeline or an agent is a turn. Its agents have no names."""

from types import ModuleType
from typing import Any

from turnmeter.hooks.patches import around, runs
from turnmeter.recorder.libraries import Layer, Library
from turnmeter.recorder.regions import Region, framework_region
from turnmeter.recorder.tool_runs import UNMEASURED, ToolTimer

_NAME = "haystack"


def _run(runner: object, /, *args: Any, **kwargs: Any) -> Region:
    return framework_region(type(runner).__name__, None, layer=_NAME)


def _tool(tool: Any, /, **arguments: Any) -> ToolTimer:
    return ToolTimer(tool.name, arguments)


def _tool_ended(timer: ToolTimer, result: object) -> None:
    """Of a component's outputs, only the part that the tool picks is meant for the model."""
    timer.returned(result if isinstance(result, str) else UNMEASURED)


def _hook_tools(tool: ModuleType) -> None:
    around(tool.Tool, "invoke", _tool, _tool_ended)
    around(tool.Tool, "invoke_async", _tool, _tool_ended)


_ASKS_AGAIN = ("The following generated JSON does not conform", "The message '")
LIBRARY = Library(
    tried="3.6",
    hooks={
        "haystack.components.agents.agent": lambda module: runs(module.Agent, "run run_async", _run),
        "haystack.core.pipeline.pipeline": lambda module: runs(module.Pipeline, "run run_async_generator", _run),
        "haystack.tools.tool": _hook_tools,
    },
    layers=(
        Layer(
            _NAME,
            "reask",
            "max_agent_steps on the Haystack Agent, or max_runs_per_component on its Pipeline",
            openings=_ASKS_AGAIN,
            proof="JSON",
        ),
    ),
)
