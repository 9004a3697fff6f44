"""Agno: a run of an agent, a team or a workflow is a turn. `run` only chooses among the functions hooked here."""

import re
from types import ModuleType
from typing import Any

from turnmeter.hooks.libraries.retry_layers import before_backoff
from turnmeter.hooks.patches import around, before, runs
from turnmeter.recorder.libraries import Layer, Library
from turnmeter.recorder.mail.names import agent_name
from turnmeter.recorder.regions import Region, framework_region
from turnmeter.recorder.tool_runs import ToolTimer

_NAME = "agno"
_RUNS = "_run _run_stream _arun _arun_stream _continue_run _continue_run_stream _acontinue_run _acontinue_run_stream"
_is_generated = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}").fullmatch


def _run(*args: Any, **kwargs: Any) -> Region:
    runner = args[0] if args else kwargs.get("agent") or kwargs["team"]
    name = runner.name and agent_name(runner.name)
    return framework_region(name or type(runner).__name__, name, _session(runner, args, kwargs), _NAME)


def _workflow(workflow: Any, /, *args: Any, **kwargs: Any) -> Region:
    return framework_region(agent_name(workflow.name or "Workflow"), None, _session(workflow, args, kwargs), _NAME)


def _session(runner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str | None:
    """With no database, the id that Agno makes up stays on the agent, whoever asks next, and carries no history."""
    context = next((each for each in (*args, *kwargs.values()) if type(each).__name__ == "RunContext"), None)
    session_id: str | None = context.session_id if context else None
    made_up = session_id and session_id == runner.session_id and _is_generated(session_id)
    return None if made_up and runner.db is None else session_id


def _tool(call: Any) -> ToolTimer:
    return ToolTimer(call.function.name, call.arguments)


def _tool_ended(timer: ToolTimer, outcome: Any) -> None:
    timer.returned(outcome.result)
    timer.error_type = "ToolError" if outcome.status == "failure" else None


def _hook_tools(function: ModuleType) -> None:
    around(function.FunctionCall, "execute", _tool, _tool_ended)
    around(function.FunctionCall, "aexecute", _tool, _tool_ended)


_WORKFLOW_RUNS = "_execute _execute_stream _aexecute _aexecute_stream"
LIBRARY = Library(
    tried="3.3",
    hooks={
        "agno.agent._run": lambda module: runs(module, _RUNS, _run),
        "agno.team._run": lambda module: runs(module, _RUNS, _run),
        "agno.workflow.workflow": lambda module: runs(module.Workflow, _WORKFLOW_RUNS, _workflow),
        "agno.tools.function": _hook_tools,
        "agno.models.base": lambda module: before(module.Model, "_get_retry_delay", before_backoff),
    },
    layers=(
        Layer(_NAME, "resend", "retries on the Agno Agent or its model", ("agno.agent", "agno.team")),
        Layer(_NAME, "reask", "tool_call_limit on the Agno Agent"),
    ),
)
