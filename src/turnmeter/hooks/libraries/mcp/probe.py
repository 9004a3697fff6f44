"""Calls the tools that the user named, again and again, for the hooks to time."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from typing import Any

from turnmeter import hooks
from turnmeter.errors import TurnmeterError
from turnmeter.recorder.hops.client import probing
from turnmeter.recorder.live import writer

_TIMEOUT_SECONDS = 30.0


def probe(url: str, tools: Sequence[str], arguments: dict[str, Any], headers: Mapping[str, str], count: int) -> str:
    """Returns the id of the run. One call comes before the `count` of each tool, since a first call is set apart."""
    if not (find_spec("mcp") and find_spec("httpx2")):
        raise TurnmeterError("Probing needs version 2 of the MCP SDK: pip install 'mcp>=2'")
    hooks.install(sink="file")
    try:
        asyncio.run(_call(url, [tools[0], *(tool for _ in range(count) for tool in tools)], arguments, headers))
    except Exception as error:
        raise _explained(error) from None
    finally:
        hooks.uninstall()
    return writer.run_id


async def _call(url: str, tools: Sequence[str], arguments: dict[str, Any], headers: Mapping[str, str]) -> None:
    import httpx2
    from mcp import Client
    from mcp.client.streamable_http import streamable_http_client

    async def refuse_if_denied(response: httpx2.Response) -> None:
        if response.status_code in (401, 403):
            raise TurnmeterError(f"The server answered {response.status_code}. Pass --token-env or --header.")

    probing.set(True)
    checks: dict[str, list[Callable[..., Any]]] = {"response": [refuse_if_denied]}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=_TIMEOUT_SECONDS, event_hooks=checks) as http,
        Client(streamable_http_client(url, http_client=http), read_timeout_seconds=_TIMEOUT_SECONDS) as client,
    ):
        for tool in tools:
            if (await client.call_tool(tool, arguments)).is_error:
                raise TurnmeterError(f"The tool {tool!r} answered with an error. Check its name, and --arguments.")


def _explained(error: BaseException) -> TurnmeterError:
    """The messages of other errors may quote the URL, a header or the server, so only their type is told."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, TurnmeterError):
        return error
    return TurnmeterError(
        f"The probe failed with {type(error).__name__}. Check that the server is up, that the URL is its MCP endpoint"
        " (often /mcp), and the tool's name."
    )
