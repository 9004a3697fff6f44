"""pydantic-ai: every way of running an agent passes through `Agent.iter`."""

from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from importlib import import_module
from types import ModuleType
from typing import Any

from turnmeter.hooks import follow_workers
from turnmeter.hooks.patches import Function, around, patch
from turnmeter.recorder.scopes import framework_region
from turnmeter.recorder.tool_runs import ToolTimer


def _iter(original: Function) -> Function:
    @asynccontextmanager
    async def iterate(agent: Any, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        with framework_region(agent.name or "pydantic-ai", agent.name):
            async with original(agent, *args, **kwargs) as run:
                yield run

    return iterate


def _timer(manager: Any, validated: Any, **kwargs: Any) -> AbstractContextManager[Any]:
    return ToolTimer(validated.call.tool_name, validated.call.args) if validated.args_valid else nullcontext()


def hook(pydantic_ai: ModuleType) -> None:
    follow_workers()
    patch(pydantic_ai.Agent, "iter", _iter)
    around(import_module("pydantic_ai.tool_manager").ToolManager, "execute_tool_call", _timer, ToolTimer.returned)
