"""The official MCP SDK, as a client and as a server. fastmcp is built on it."""

from types import ModuleType

from turnmeter.hooks.imports import ImportWatcher
from turnmeter.hooks.mcp import client, server
from turnmeter.hooks.patches import undo, warn_changed


def hook(mcp: ModuleType) -> None:
    client.hook(mcp)
    server.hook()


def hook_fastmcp(fastmcp: ModuleType) -> None:
    """fastmcp loads its server side on demand, and so must we."""
    watcher = ImportWatcher(_hook_tools)
    undo.append(watcher.stop)
    watcher.watch({"fastmcp.tools.base": ""})


def _hook_tools(tools: ModuleType, _: str) -> None:
    try:
        server.hook_fastmcp_tool(tools.Tool)
    except AttributeError:
        warn_changed(tools.__name__)
