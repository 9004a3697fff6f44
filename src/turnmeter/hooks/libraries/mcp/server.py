"""A call is taken up outside the server's middleware, and its handler is timed inside it."""

import time
from collections.abc import Mapping
from contextvars import ContextVar
from functools import partial
from importlib import import_module
from typing import Any

from turnmeter.hooks.patches import Function, patch
from turnmeter.recorder.hops.clocks import ms_since
from turnmeter.recorder.hops.server import Serving
from turnmeter.recorder.live import writer

_serving: ContextVar[Serving | None] = ContextVar("turnmeter.serving", default=None)


def hook() -> None:
    runner = import_module("mcp.server.runner").ServerRunner
    patch(runner, "_on_request", _on_request)
    patch(runner, "_wrap", _wrap)


def hook_fastmcp_tool(tool: type) -> None:
    """fastmcp runs its own middleware inside the SDK's handler, so its clock is further in."""

    def make(original: Function) -> Function:
        async def run(*args: Any, **kwargs: Any) -> Any:
            return await _timed(original, *args, **kwargs)

        return run

    patch(tool, "_run", make)


def _on_request(original: Function) -> Function:
    async def on_request(runner: Any, *args: Any, **kwargs: Any) -> Any:
        serving, outer = _take_up(args), _serving.get()
        _serving.set(serving)
        try:
            result = await original(runner, *args, **kwargs)
        except BaseException as error:
            if serving:
                serving.failed(error)
            raise
        finally:
            _serving.set(outer)
        return serving.answered(result) if serving and isinstance(result, dict) else result

    return on_request


def _take_up(args: tuple[Any, ...]) -> Serving | None:
    match args:
        case (context, "tools/call", Mapping() as params):
            try:
                request = getattr(context.message_metadata, "request_context", None)
                return Serving(params, None if request is None else getattr(request, "scope", {}))
            except Exception as error:
                writer.internal_error(error)
    return None


def _wrap(original: Function) -> Function:
    def wrap(*args: Any, **kwargs: Any) -> Any:
        handler = original(*args, **kwargs)
        return partial(_timed, handler, outermost=True) if _serving.get() else handler

    return wrap


async def _timed(handler: Function, /, *args: Any, outermost: bool = False, **kwargs: Any) -> Any:
    serving, started = _serving.get(), time.monotonic()
    try:
        return await handler(*args, **kwargs)
    finally:
        if serving and not (outermost and serving.served.handler_ms is not None):
            serving.served.handler_ms = ms_since(started)
