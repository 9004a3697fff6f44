"""Writes tools in a provider's shape. A tool that is already in that shape is written whole."""

from collections.abc import Callable
from typing import Any

from turnmeter.catalog.documents import Json, indented
from turnmeter.catalog.model import Tool
from turnmeter.catalog.schema import rewritten, walk


def _fields(tool: Tool, schema_key: str, schema: Json | None = None) -> Json:
    described = {"description": tool.description} if tool.description else {}
    return {"name": tool.name, **described, schema_key: schema or _schema(tool)}


def _schema(tool: Tool) -> Json:
    schema = rewritten(tool.parameters, _null_spelled_out) if tool.shape == "gemini" else tool.parameters
    return {"type": "object"} | schema


def _null_spelled_out(node: Json) -> Json:
    """JSON Schema ignores Gemini's `nullable`."""
    if node.get("nullable") is not True:
        return node
    notes = {key: node[key] for key in ("description", "title", "default") if key in node}
    rest = {key: value for key, value in node.items() if key not in ("nullable", *notes)}
    return notes | {"anyOf": [rest, {"type": "null"}]}


def _flags(**flags: bool) -> Json:
    return {name: True for name, value in flags.items() if value}


_WRITERS: dict[str, Callable[[Tool], Json]] = {
    "mcp": lambda tool: _fields(tool, "inputSchema"),
    "openai-chat": lambda tool: {
        "type": "function",
        "function": _fields(tool, "parameters") | _flags(strict=tool.strict),
    },
    # Responses makes a tool strict unless told otherwise, which would make every parameter required.
    "openai-responses": lambda tool: (
        {"type": "function", **_fields(tool, "parameters"), "strict": tool.strict} | _flags(defer_loading=tool.deferred)
    ),
    "anthropic": lambda tool: _fields(tool, "input_schema") | _flags(strict=tool.strict, defer_loading=tool.deferred),
    "gemini": lambda tool: _fields(tool, "parametersJsonSchema"),
    "bedrock": lambda tool: {"toolSpec": _fields(tool, "inputSchema", {"json": _schema(tool)})},
    "elevenlabs": lambda tool: {
        "type": "client",
        **_fields(tool, "parameters", {"type": "object"} | tool.parameters),
        "expects_response": True,
    },
}
SHAPES = tuple(_WRITERS)


def export(tools: list[Tool], shape: str) -> list[Json]:
    """The `tools` of a request or listing in that shape."""
    kept = [tool for tool in tools if tool.shape == shape or not tool.built_in]
    written = [tool.definition if tool.shape == shape else _WRITERS[shape](tool) for tool in kept]
    if shape == "gemini":
        declarations = [entry for entry in written if "name" in entry]
        return [{"functionDeclarations": declarations}] * bool(declarations) + [e for e in written if "name" not in e]
    return _in_namespaces(written) if shape == "openai-responses" else written


def _in_namespaces(written: list[Json]) -> list[Json]:
    entries: list[Json] = []
    members: dict[Any, list[Json]] = {}
    for entry in written:
        if not isinstance(namespace := entry.get("namespace"), dict):
            entries.append(entry)
            continue
        if (name := str(namespace.get("name"))) not in members:
            entries.append({**namespace, "tools": members.setdefault(name, [])})
        members[name].append({key: value for key, value in entry.items() if key != "namespace"})
    return entries


def exported(tools: list[Tool], shape: str, with_secrets: bool) -> tuple[str, list[str]]:
    """The document to print, and what its reader should know."""
    from turnmeter.catalog.secrets import filled, placeholders

    entries, caveats = export(tools, shape), _caveats(tools, shape)
    if not with_secrets and (names := placeholders(entries)):
        caveats.append(f"Placeholders that --with-secrets would fill in: {', '.join(names)}")
    text = indented({"tools": entries})
    return filled(text) if with_secrets else text, caveats


def _caveats(tools: list[Tool], shape: str) -> list[str]:
    """What does not carry over into that shape."""
    losses: dict[str, Callable[[Tool], bool]] = {
        "Left out, being built into another provider": lambda tool: tool.built_in,
        "No longer deferred": lambda tool: tool.deferred and shape not in ("anthropic", "openai-responses"),
        "Written without their input_examples": lambda tool: "input_examples" in tool.definition,
        "Written with $ref or unions, which ElevenLabs does not take": lambda tool: (
            shape == "elevenlabs"
            and any(node.keys() & {"$ref", "anyOf", "oneOf", "allOf"} for node in walk(tool.parameters))
        ),
    }
    found = {loss: [t.name for t in tools if t.shape != shape and applies(t)] for loss, applies in losses.items()}
    return [f"{loss}: {', '.join(names)}" for loss, names in found.items() if names]
