"""The tools that make up an ElevenLabs agent, from the API or from the folders of the ElevenLabs CLI."""

from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any
from urllib.parse import quote

from msgspec.structs import replace

from turnmeter.catalog.documents import Json
from turnmeter.catalog.elevenlabs.client import ElevenLabs
from turnmeter.catalog.elevenlabs_shape import field, snake
from turnmeter.catalog.model import Tool, ToolCatalog
from turnmeter.catalog.shapes import read_tools
from turnmeter.errors import TurnmeterError

CLI_FOLDERS = ("tool_configs", "agent_configs")
_TOOL_IDS = ("tool_ids", "additional_tool_ids")
_SERVER_IDS = ("mcp_server_ids", "native_mcp_server_ids")

Lookup = Callable[[str], list[Tool]]


def is_agent(document: Any) -> bool:
    return bool(field(document, "conversation_config"))


def _declared(node: Any, *keys: str) -> Iterator[Any]:
    """Whatever is listed under those keys, in the agent's prompt or in any node of its workflow."""
    if isinstance(node, list):
        for item in node:
            yield from _declared(item, *keys)
    elif isinstance(node, dict):
        for key, value in node.items():
            if (name := snake(key)) in keys and isinstance(value, list | dict):
                yield from filter(None, value.values() if isinstance(value, dict) else value)
            elif name not in ("tools", "built_in_tools", "dynamic_variables"):
                yield from _declared(value, *keys)


def agent_catalog(agent: Json, origin: str, stored: Lookup | None = None, served: Lookup | None = None) -> ToolCatalog:
    scope = [field(agent, "conversation_config"), field(agent, "workflow")]
    inline = list(_declared(scope, "tools", "built_in_tools"))
    ids = [*_declared(scope, *_TOOL_IDS), *(field(tool, "tool_id") for tool in inline if not field(tool, "name"))]
    written = read_tools([tool for tool in inline if field(tool, "name")], origin)
    ids, servers = [str(id_) for id_ in ids if id_], [str(id_) for id_ in _declared(scope, *_SERVER_IDS)]
    # The API repeats an agent's stored tools inline, so a saved answer can be whole without a lookup.
    if (servers and not served) or (not stored and len(set(ids)) > sum(not tool.built_in for tool in written)):
        raise TurnmeterError(
            f"{origin}: this agent refers to tools or MCP servers that are defined elsewhere. "
            "Name the whole ElevenLabs project folder, its tool_configs, or elevenlabs:AGENT_ID"
        )
    tools = [tool for id_ in dict.fromkeys(ids) for tool in stored(id_)] if stored else []
    tools += [tool for id_ in dict.fromkeys(servers) for tool in served(id_)] if served else []
    names = {tool.name for tool in tools}
    prompt = field(agent, "conversation_config", "agent", "prompt", "prompt")
    return ToolCatalog(tools + [tool for tool in written if tool.name not in names], prompt=str(prompt or ""))


def live_catalog(agent_id: str) -> ToolCatalog:
    """One agent's tools or, with no id, the whole workspace's."""
    origin = f"elevenlabs:{agent_id}"
    with closing(ElevenLabs()) as api:
        if not agent_id:
            return ToolCatalog(read_tools(list(api.items("/v1/convai/tools", "tools")), origin))
        agent = api.get(f"/v1/convai/agents/{quote(agent_id, safe='')}")
        listed = {
            str(tool.get("id")): tool for tool in api.items("/v1/convai/tools", "tools", used_by_agent_id=agent_id)
        }

        def stored(id_: str) -> list[Tool]:
            return read_tools(listed.get(id_) or api.get(f"/v1/convai/tools/{quote(id_, safe='')}"), origin)

        def served(id_: str) -> list[Tool]:
            answer = api.get(f"/v1/convai/mcp-servers/{quote(id_, safe='')}/tools")
            if answer.get("success") is False:
                raise TurnmeterError(f"{origin}: ElevenLabs could not list the tools of the MCP server {id_}")
            return [replace(tool, runs_in_app=False) for tool in read_tools(answer.get("tools"), origin)]

        return agent_catalog(agent, origin, stored, served)


def project_catalog(names: list[str], read: Callable[[str], tuple[Any, str]]) -> ToolCatalog:
    """A folder of the ElevenLabs CLI, in which each agent is a profile. `read` gives a document and its origin."""
    configs = {name: read_tools(*read(name)) for name in names if name.startswith("tool_configs/")}
    entries = field(read("tools.json")[0], "tools") if "tools.json" in names else None
    paths = {
        str(field(entry, "id")): str(field(entry, "config")).replace("\\", "/").removeprefix("./")
        for entry in (entries if isinstance(entries, list) else [])
    }
    catalog = ToolCatalog([tool for tools in configs.values() for tool in tools])
    for name in names:
        if not name.startswith("agent_configs/"):
            continue
        document, origin = read(name)
        if not is_agent(document):
            raise TurnmeterError(f"{origin}: this is not an agent, for it has no conversation_config")

        def stored(id_: str, origin: str = origin) -> list[Tool]:
            if paths.get(id_) not in configs:
                raise TurnmeterError(f"{origin}: tools.json names no file for {id_}; run `elevenlabs tools pull`")
            return configs[paths[id_]]

        tools = agent_catalog(document, origin, stored).tools
        profile = str(field(document, "name") or name)
        catalog.profiles[name if profile in catalog.profiles else profile] = tools
        catalog.tools += tools
    return catalog
