"""CrewAI: a kickoff of a flow, a crew or an agent is a turn, and an agent's name is its role."""

from contextlib import nullcontext
from importlib import import_module
from types import ModuleType
from typing import Any

from turnmeter.hooks.libraries.retry_layers import before_wrapping
from turnmeter.hooks.patches import around, before, reject_next, runs, summarises
from turnmeter.recorder.libraries import Layer, Library
from turnmeter.recorder.mail.names import agent_name
from turnmeter.recorder.regions import Region, framework_region
from turnmeter.recorder.tool_runs import ToolTimer

_NAME = "crewai"


def _kickoff(runner: Any, /, *args: Any, **kwargs: Any) -> Region:
    return framework_region(agent_name(getattr(runner, "name", None) or type(runner).__name__), None, layer=_NAME)


def _agent(agent: Any, /, *args: Any, **kwargs: Any) -> Region:
    name = agent and agent_name(agent.role.strip())
    return framework_region(name, name, layer=_NAME)


def _task(task: Any, agent: Any, *args: Any, **kwargs: Any) -> Region:
    """Converting a task's output takes calls too, after its agent has finished."""
    return _agent(agent or task.agent)


def _guarded(_: object, outcome: Any) -> None:
    if not outcome.success:
        reject_next("crewai.guardrail")


def _tool(tool: Any, /, *args: Any, **kwargs: Any) -> ToolTimer:
    return ToolTimer(import_module("crewai.utilities.string_utils").sanitize_tool_name(tool.name), kwargs or args)


def _hook(crewai: ModuleType) -> None:
    runs(crewai.Crew, "kickoff akickoff", _kickoff)
    runs(crewai.Flow, "kickoff_async", _kickoff)
    runs(crewai.Agent, "execute_task aexecute_task kickoff kickoff_async", _agent)
    runs(crewai.Task, "_execute_core _aexecute_core", _task)
    before(crewai.Agent, "_check_execution_error", before_wrapping)  # where it would restart the task
    guardrail = import_module("crewai.utilities.guardrail")
    around(guardrail, "process_guardrail", lambda *args, **kwargs: nullcontext(True), _guarded)
    helpers = import_module("crewai.utilities.agent_utils")
    before(helpers, "handle_output_parser_exception", lambda *args, **kwargs: reject_next("crewai.parser"))
    summarises(helpers, "summarize_messages")
    tools = import_module("crewai.tools.base_tool")
    for kind in (tools.BaseTool, tools.Tool):
        around(kind, "run", _tool, ToolTimer.returned)
        around(kind, "arun", _tool, ToolTimer.returned)


_RESTARTS = "max_retry_limit on the CrewAI Agent"
LIBRARY = Library(
    tried="1.15",
    hooks={"crewai": _hook},
    layers=(
        Layer(_NAME, "resend", _RESTARTS, ("crewai.agent",), precedence=2),
        Layer(_NAME, "reask", _RESTARTS),
        Layer("crewai.guardrail", "reask", "guardrail_max_retries on the CrewAI Task or Agent"),
        Layer("crewai.parser", "reask", "max_iter on the CrewAI Agent"),
    ),
)
