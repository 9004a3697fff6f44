"""Starlette, with FastAPI and sse-starlette."""

from importlib import import_module
from types import ModuleType
from typing import Any

from turnmeter.hooks.inputs import new_input
from turnmeter.hooks.patches import Function, before, patch
from turnmeter.hooks.serving import hook_deferred, serving
from turnmeter.recorder.libraries import Library


def _application(original: Function) -> Function:
    # With these very parameters: uvicorn takes whatever can be called without arguments for a factory.
    async def __call__(app: Any, scope: Any, receive: Any, send: Any) -> Any:
        with serving(is_websocket=scope.get("type") != "http"):
            return await original(app, scope, receive, send)

    return __call__


def _hook_responses(responses: ModuleType) -> None:
    hook_deferred(responses.StreamingResponse)
    hook_deferred(import_module("starlette.background").BackgroundTask)


LIBRARY = Library(
    tried="1.11",
    hooks={
        "starlette.applications": lambda module: patch(module.Starlette, "__call__", _application),
        "starlette.responses": _hook_responses,
        "starlette.websockets": lambda module: before(module.WebSocket, "receive", new_input),
        "sse_starlette.sse": lambda module: hook_deferred(module.EventSourceResponse),
    },
)
