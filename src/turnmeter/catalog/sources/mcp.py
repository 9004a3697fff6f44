"""The tools of a live MCP server, over stdio or HTTP, through the official SDK."""

import asyncio
import logging
import os
from contextlib import AsyncExitStack
from pathlib import Path
from string import Template
from typing import Any

from turnmeter.catalog.documents import MAX_BYTES, TOO_LARGE, Json, checked, compact
from turnmeter.catalog.http import TIMEOUT_S, host
from turnmeter.catalog.model import ToolCatalog
from turnmeter.catalog.shapes import MAX_TOOLS, read_tools
from turnmeter.catalog.sources.commands import words
from turnmeter.errors import TurnmeterError

try:
    import httpx2
    from mcp import Client, MCPError, StdioServerParameters, types
    from mcp.client.streamable_http import streamable_http_client
    from pydantic import TypeAdapter
except ImportError:
    raise TurnmeterError("reading a live MCP server needs its SDK: pip install 'mcp>=2'") from None


def stdio_catalog(command: str, folder: Path) -> ToolCatalog:
    program, *arguments = words(command)
    server = StdioServerParameters(command=program, args=arguments, env=dict(os.environ), cwd=folder)
    return _catalog(server, {}, f"stdio:{program}")


def http_catalog(url: str, headers: dict[str, str]) -> ToolCatalog:
    try:
        headers = {name: Template(value).substitute(os.environ).strip() for name, value in headers.items()}
    except (KeyError, ValueError) as error:
        raise TurnmeterError(f"the headers for {host(url)} need an environment variable: {error}") from None
    return _catalog(url, headers, host(url))


def _catalog(server: StdioServerParameters | str, headers: dict[str, str], origin: str) -> ToolCatalog:
    logging.getLogger("mcp").addHandler(logging.NullHandler())  # its tracebacks would repeat the error below
    try:
        listed = asyncio.run(asyncio.wait_for(_list(server, headers, origin), TIMEOUT_S))
    except Exception as failure:
        error = failure
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, TurnmeterError):
            raise error from None
        # Other errors can quote the URL or a header.
        reason = repr(str(error)) if isinstance(error, MCPError | FileNotFoundError) else type(error).__name__
        raise TurnmeterError(f"{origin}: the MCP server did not list its tools: {reason}") from None
    return ToolCatalog(read_tools(checked(listed, origin), origin))


async def _list(server: StdioServerParameters | str, headers: dict[str, str], origin: str) -> list[Any]:
    async with AsyncExitStack() as stack:
        transport: Any = server
        if isinstance(server, str):
            http = await stack.enter_async_context(httpx2.AsyncClient(headers=headers, timeout=TIMEOUT_S))
            transport = streamable_http_client(server, http_client=http)
        client = await stack.enter_async_context(Client(transport))
        tools: list[Any] = []
        seen: set[str | None] = set()
        cursor, size = None, 0
        while cursor not in seen and len(seen) < MAX_TOOLS:
            seen.add(cursor)
            # Read as plain JSON: the SDK's own types would drop unknown fields and reorder the rest.
            request = types.ListToolsRequest(params=types.PaginatedRequestParams(cursor=cursor))
            page = await client.session.send_request(request, TypeAdapter(Json))  # type: ignore[type-var]
            tools += page["tools"]
            if (size := size + len(compact(page))) > MAX_BYTES:
                raise TurnmeterError(f"{origin}: the listing {TOO_LARGE}")
            if (cursor := page.get("nextCursor")) is None:  # an empty one is a cursor like any other
                return tools
        raise TurnmeterError(f"{origin}: the pages of tools do not come to an end")
