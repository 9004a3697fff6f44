"""The official MCP SDK, as a client and as a server. fastmcp is built on it."""

from types import ModuleType

from turnmeter.hooks.libraries.mcp import client, server
from turnmeter.recorder.libraries import Library


def _hook(mcp: ModuleType) -> None:
    client.hook(mcp)
    server.hook()


LIBRARY = Library(
    tried="2.4, and fastmcp 4.2",
    hooks={"mcp": _hook, "fastmcp.tools.base": lambda tools: server.hook_fastmcp_tool(tools.Tool)},
)
