"""Microsoft Agent Framework: a run of an agent or a workflow is a turn."""

import inspect
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager, nullcontext
from types import ModuleType
from typing import Any

from turnmeter.hooks.patches import Function, around, patch, runs, tolerant
from turnmeter.recorder.context import entered
from turnmeter.recorder.libraries import Layer, Library
from turnmeter.recorder.mail.names import agent_name
from turnmeter.recorder.regions import Region, framework_region
from turnmeter.recorder.tool_runs import ToolTimer

_NAME = "agent-framework"


def _region(agent: Any, session: Any) -> Region:
    name = agent.name and agent_name(agent.name)
    return framework_region(name or "Agent", name, session and session.session_id, _NAME)


def _run(original: Function) -> Function:
    """`run` returns at once, with a coroutine or a stream that does the work."""
    open_region = tolerant(_region, "agent_framework")

    async def awaited(agent: Any, session: Any, work: Awaitable[Any]) -> Any:
        with open_region(agent, session) or nullcontext():
            return await work

    def run(agent: Any, *args: Any, **kwargs: Any) -> Any:
        work, session = original(agent, *args, **kwargs), kwargs.get("session")
        if inspect.iscoroutine(work):
            return awaited(agent, session, work)
        if region := open_region(agent, session):
            tolerant(_follow_stream, "agent_framework")(work, region)
        return work

    return run


def _follow_stream(stream: Any, region: Region) -> None:
    unfinished = [region]

    def finish(error: BaseException | None) -> None:
        if unfinished:
            unfinished.pop().exit(error)

    @contextmanager
    def pull() -> Iterator[None]:
        try:
            with entered(region.scope):
                yield
        except BaseException as error:
            finish(None if isinstance(error, StopAsyncIteration) else error)
            raise

    stream.with_pull_context_manager(pull).with_cleanup_hook(lambda: finish(GeneratorExit()))


def _workflow(workflow: Any, /, *args: Any, **kwargs: Any) -> Region:
    return framework_region(type(workflow).__name__, None, layer=_NAME)


def _tool(tool: Any, /, *, arguments: Any = None, **kwargs: Any) -> ToolTimer:
    return ToolTimer(tool.name, arguments)


def _tool_ended(timer: ToolTimer, result: Any) -> None:
    contents = result if isinstance(result, list) else [result]
    timer.returned("".join([getattr(each, "text", None) or "" for each in contents]) or result)


def _hook_agents(agents: ModuleType) -> None:
    patch(agents.Agent, "run", _run)
    patch(agents.RawAgent, "run", _run)


LIBRARY = Library(
    tried="1.29",
    hooks={
        "agent_framework._agents": _hook_agents,
        "agent_framework._workflows._workflow": lambda module: runs(module.Workflow, "_run_core", _workflow),
        "agent_framework._tools": lambda module: around(module.FunctionTool, "invoke", _tool, _tool_ended),
    },
    layers=(
        Layer(
            _NAME,
            "reask",
            "max_consecutive_errors_per_request in the client's function_invocation_configuration",
            openings=("Error: Argument parsing failed",),
        ),
    ),
)
