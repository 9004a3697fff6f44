"""Calls are timed below the client's middleware. Adding a middleware of ours would turn off its response cache."""

import time
from collections.abc import Mapping
from contextvars import ContextVar
from importlib import import_module
from types import ModuleType
from typing import Any
from weakref import WeakSet

from turnmeter.events.hops import RoundTrip
from turnmeter.hooks.patches import Function, before, patch
from turnmeter.recorder.hops.client import Calling
from turnmeter.recorder.hops.clocks import ms_since, record
from turnmeter.recorder.live import writer


class _Held:
    """After a call, `call_tool` may list the tools to find an output schema. Its trips wait here until it returns."""

    def __init__(self, session: object) -> None:
        self.session = session
        self.trips: list[RoundTrip] = []


_calling: ContextVar[Calling | None] = ContextVar("turnmeter.calling", default=None)
_held: ContextVar[_Held | None] = ContextVar("turnmeter.held", default=None)
_used_sessions: WeakSet[Any] = WeakSet()


def hook(mcp: ModuleType) -> None:
    patch(mcp.ClientSession, "_run_middleware", _run_middleware)
    patch(mcp.ClientSession, "call_tool", _call_tool)
    # The headers of an event stream leave before the tool has finished, so only those of a plain reply are read.
    before(import_module("mcp.client.streamable_http").StreamableHTTPTransport, "_handle_json_response", _read_headers)


def _run_middleware(original: Function) -> Function:
    def run(session: Any, *args: Any, **kwargs: Any) -> Any:
        match args:
            case ("tools/call" | "tools/list" as method, params, options, write) if callable(write):
                timed = _timed_call if method == "tools/call" else _timed_listing
                args = method, params, options, lambda *sent: timed(session, write, *sent)
        return original(session, *args, **kwargs)

    return run


async def _timed_call(session: Any, write: Function, method: str, params: Mapping[str, Any], *rest: Any) -> Any:
    try:
        calling = Calling(params, getattr(session.server_info, "name", None))
        calling.trip.first_call = session not in _used_sessions
        _used_sessions.add(session)
    except Exception as error:
        writer.internal_error(error)
        calling = None
    if calling is None:
        return await write(method, params, *rest)
    _calling.set(calling)  # the transport sends from a copy of this context
    try:
        result = await write(method, calling.params, *rest)
    except BaseException as error:
        calling.failed(error)
        raise
    else:
        if isinstance(result, dict):
            calling.answered(result)
        return result
    finally:
        _calling.set(None)
        if (held := _held_by(session)) is None:
            record(calling.trip)
        else:
            held.append(calling.trip)


async def _timed_listing(session: Any, write: Function, *sent: Any) -> Any:
    started = time.monotonic()
    try:
        return await write(*sent)
    finally:
        if held := _held_by(session):
            held[-1].first_call, held[-1].listing_ms = True, (held[-1].listing_ms or 0) + ms_since(started)


def _held_by(session: Any) -> list[RoundTrip] | None:
    held = _held.get()
    return held.trips if held and held.session is session else None


def _call_tool(original: Function) -> Function:
    async def call_tool(session: Any, *args: Any, **kwargs: Any) -> Any:
        outer, held = _held.get(), _Held(session)
        _held.set(held)
        try:
            return await original(session, *args, **kwargs)
        finally:
            held.session = None  # a task that was started meanwhile keeps a copy of this context
            _held.set(outer)
            for trip in held.trips:
                record(trip)

    return call_tool


def _read_headers(transport: Any, response: Any, *args: Any, **kwargs: Any) -> None:
    if (calling := _calling.get()) and (timing := response.headers.get("server-timing")):
        calling.read_server_timing(timing)
