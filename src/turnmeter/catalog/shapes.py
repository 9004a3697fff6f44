"""Reads tools in any provider's shape. The shape is told from each tool itself, so one file may mix them."""

import re
from collections.abc import Iterator
from typing import Any

from turnmeter.catalog import elevenlabs_shape as elevenlabs
from turnmeter.catalog.documents import Json
from turnmeter.catalog.model import Tool
from turnmeter.catalog.schema import rewritten, validate, walk
from turnmeter.errors import TurnmeterError

MAX_TOOLS = 20_000
_WRAPPERS = ("tools", "functions", "functionDeclarations", "function_declarations", "toolConfig", "result")
_GEMINI_SCHEMAS = ("parametersJsonSchema", "parameters_json_schema", "parameters")
_GEMINI_BUILT_INS = re.compile(
    "(?i)google|code_?execution|url_?context|computer_?use|file_?search|retrieval|enterprise"
)
_GEMINI_COUNTS = {
    f"{end}_{what}": end + what.title() for end in ("min", "max") for what in ("items", "length", "properties")
}
_GEMINI_KEYWORDS = _GEMINI_COUNTS | {
    "any_of": "anyOf",
    "additional_properties": "additionalProperties",
    "property_ordering": "propertyOrdering",
    "defs": "$defs",
    "ref": "$ref",
}
_NOT_GEMINI = {"$defs", "definitions", "$ref", "$schema", "const", "oneOf", "allOf", "additionalProperties"}
_NOT_ANTHROPIC = {"title", "output_schema", "annotations", "icons", "execution", "meta"}
_SCHEMA_KEYS = {"inputschema", "parameters", "parametersjsonschema", "params", "arguments", "args", "schema"}


def read_tools(document: Any, origin: str) -> list[Tool]:
    tools: list[Tool] = []
    for place, entry in _entries(document, "$"):
        if len(tools) == MAX_TOOLS:
            raise TurnmeterError(f"{origin} has more than the limit of {MAX_TOOLS:,} tools")
        try:
            tools.append(_read(entry, origin))
        except ValueError as error:
            named = f" ({entry['name']!r})" if isinstance(entry, dict) and "name" in entry else ""
            raise TurnmeterError(f"{origin}: at {place}{named}: {error}") from None
    return tools


def _entries(node: Any, place: str) -> Iterator[tuple[str, Any]]:
    """The tools inside whatever holds them: a list, a listing, a JSON-RPC reply or a whole request."""
    if isinstance(node, list):
        for index, item in enumerate(node):
            yield from _entries(item, f"{place}[{index}]")
    elif not isinstance(node, dict):
        yield place, node
    elif node.get("type") == "namespace" and isinstance(node.get("tools"), list):
        namespace = {key: value for key, value in node.items() if key != "tools"}
        for inner, entry in _entries(node["tools"], f"{place}.tools"):
            yield inner, {**entry, "namespace": namespace} if isinstance(entry, dict) else entry
    elif key := next((key for key in _WRAPPERS if isinstance(node.get(key), list | dict)), None):
        if node.get("nextCursor") is not None or node.get("has_more"):
            yield place, _PARTIAL
        yield from _entries(node[key], f"{place}.{key}")
        if key.startswith("function"):
            yield from ((place, {name: value}) for name, value in node.items() if _is_gemini_built_in(name, value))
    elif "cachePoint" not in node:
        yield place, node


_PARTIAL = object()


def _is_gemini_built_in(key: str, value: Any) -> bool:
    return isinstance(value, dict) and bool(_GEMINI_BUILT_INS.match(key))


def _read(entry: Any, origin: str) -> Tool:
    if entry is _PARTIAL:
        raise ValueError("this is one page of a longer listing; pull from the live source to get every page")
    if not isinstance(entry, dict):
        raise ValueError("a tool should be an object with a name, a description and a schema")
    if not isinstance(entry.get("type", ""), str):
        raise ValueError("the type should be text")
    definition = entry
    built_in = False
    if elevenlabs.is_tool(entry):
        shape, definition = "elevenlabs", elevenlabs.normalised(entry)
        fields, parameters = definition, elevenlabs.model_parameters(definition)
        built_in = definition["type"] not in ("client", "webhook") and not parameters
    else:
        shape, fields, parameters = _parts(entry)
        built_in = parameters is _BUILT_IN
    name, description = fields.get("name"), fields.get("description") or ""
    if not isinstance(name, str) or not name.strip() or not name.isprintable():
        raise ValueError("a tool needs a name of visible characters, on one line" + _case_hint(fields, "name"))
    if not isinstance(description, str):
        raise ValueError("the description should be text")
    if not description and (hint := _case_hint(fields, "description")):
        raise ValueError("this tool has no description" + hint)
    if built_in or parameters is None:
        parameters = {}
        if not built_in and (
            stray := [k for k, v in fields.items() if v and k.lower().replace("_", "") in _SCHEMA_KEYS]
        ):
            raise ValueError(f"no provider keeps a schema under {stray[0]!r}; use inputSchema or parameters")
    if not isinstance(parameters, dict):
        raise ValueError("the schema should be an object")
    if shape == "gemini":
        keywords = {key for node in walk(parameters) for key, value in node.items() if value is not None}
        if keywords & _NOT_GEMINI and entry.get("parameters") is parameters:
            shape = "function"  # a bare function with a JSON Schema, which Gemini would refuse as it stands
        parameters = rewritten(parameters, _from_gemini)
    validate(parameters, "schema")
    namespace = entry.get("namespace")
    return Tool(
        name=f"{namespace.get('name')}.{name}" if isinstance(namespace, dict) else name,
        description=description,
        parameters=parameters or {"type": "object", "properties": {}},
        shape=shape,
        definition=definition,
        listed=entry,
        origin=origin,
        built_in=built_in,
        runs_in_app=definition["type"] == "client" if shape == "elevenlabs" else not built_in,
        deferred=fields.get("defer_loading") is True or entry.get("defer_loading") is True,
        strict=fields.get("strict") is True,
    )


def _case_hint(fields: Json, key: str) -> str:
    found = [other for other in fields if other != key and other.strip().lower() == key]
    return f": write {found[0]!r} as {key!r}" if found else ""


_BUILT_IN = object()


def _parts(entry: Json) -> tuple[str, Json, Any]:
    """A tool's shape, the object that holds its name and description, and its schema."""
    kind = entry.get("type")
    if "inputSchema" in entry:
        return "mcp", entry, entry["inputSchema"]
    if "input_schema" in entry:
        # The MCP SDK's model_dump() has this key too, but is in a shape that no provider takes.
        return "mcp-dump" if entry.keys() & _NOT_ANTHROPIC else "anthropic", entry, entry["input_schema"]
    if isinstance(fields := entry.get("function") or entry.get("custom"), dict):
        return "openai-chat", fields, fields.get("parameters")
    if isinstance(fields := entry.get("toolSpec"), dict):
        schema = fields.get("inputSchema")
        return "bedrock", fields, schema.get("json", schema) if isinstance(schema, dict) else schema
    if isinstance(fields := entry.get("systemTool"), dict):
        return "bedrock", fields, _BUILT_IN
    if kind in ("function", "custom") or (kind and "name" in entry and "parameters" in entry):
        return "openai-responses", entry, entry.get("parameters")
    if kind and re.fullmatch("[a-z0-9_]+", kind) and kind not in ("object", "module", "commonjs"):
        shape = "anthropic" if re.search(r"_\d{8}$|_toolset$", kind) else "openai-responses"
        name = entry.get("name") or entry.get("server_label") or entry.get("mcp_server_name") or kind
        return shape, {**entry, "name": name}, _BUILT_IN
    given = [key for key, value in entry.items() if value is not None]
    if len(given) == 1 and _is_gemini_built_in(given[0], entry[given[0]]):
        return "gemini", {"name": given[0]}, _BUILT_IN
    if kind or "version" in entry or not any(key.lower() in ("name", *_SCHEMA_KEYS) for key in entry):
        raise ValueError(
            "this is not a tool, or a list of tools, in MCP, OpenAI, Anthropic, Gemini, Bedrock or ElevenLabs shape"
        )
    return "gemini", entry, next((entry[key] for key in _GEMINI_SCHEMAS if entry.get(key) is not None), None)


def _from_gemini(node: Json) -> Json:
    """Gemini's dialect of a schema, as JSON Schema."""
    # The SDK's model_dump() writes null for every keyword that is not set, and the REST API writes counts as text.
    node = {_GEMINI_KEYWORDS.get(k, k): v for k, v in node.items() if v is not None or k in ("default", "const")}
    node |= {key: int(node[key]) for key in _GEMINI_COUNTS.values() if str(node.get(key)).isdecimal()}
    if isinstance(node.get("type"), str):
        node["type"] = node["type"].lower()
    if isinstance(node.get("$ref"), str):
        node["$ref"] = node["$ref"].replace("#/defs/", "#/$defs/")
    return node
