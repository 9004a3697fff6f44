"""pydantic-ai: every way of running an agent passes through `Agent.iter`."""

from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from importlib import import_module
from types import ModuleType
from typing import Any

from turnmeter.hooks.patches import Function, around, patch
from turnmeter.recorder.libraries import Layer, Library
from turnmeter.recorder.regions import framework_region
from turnmeter.recorder.tool_runs import ToolTimer

_NAME = "pydantic-ai"


def _iter(original: Function) -> Function:
    @asynccontextmanager
    async def iterate(agent: Any, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        with framework_region(agent.name or _NAME, agent.name, kwargs.get("conversation_id"), _NAME):
            async with original(agent, *args, **kwargs) as run:
                yield run

    return iterate


def _timer(manager: Any, validated: Any, **kwargs: Any) -> AbstractContextManager[Any]:
    return ToolTimer(validated.call.tool_name, validated.call.args) if validated.args_valid else nullcontext()


def _hook(pydantic_ai: ModuleType) -> None:
    patch(pydantic_ai.Agent, "iter", _iter)
    around(import_module("pydantic_ai.tool_manager").ToolManager, "execute_tool_call", _timer, ToolTimer.returned)


_ASKS_AGAIN = (
    "Your previous response failed the application's validation",
    "Please include your response in a tool call",
    "<system>Please include your response in a tool call",
    "Validation feedback:",
)
LIBRARY = Library(
    tried="2.85",
    hooks={"pydantic_ai": _hook},
    layers=(
        Layer(_NAME, "reask", "retries on the pydantic-ai Agent", openings=_ASKS_AGAIN),
        Layer(_NAME, "fallback", "the models in pydantic-ai's FallbackModel", ("pydantic_ai.models.fallback",)),
    ),
    answer_tools=("final_result",),
)
