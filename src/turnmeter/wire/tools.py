"""The tools that a request declares, in any API's shape."""

from collections.abc import Iterator
from typing import Any

from msgspec import Raw, Struct
from msgspec.json import decode, encode

from turnmeter.wire.reply import tool_name


class Tool(Struct, gc=False):
    name: str
    definition: bytes  # compact JSON, without the cache marker, which moves about
    deferred: bool
    built_in: bool  # the provider defines it, and may run it with no call that the program sees


def read_tools(raw: Raw) -> list[Tool]:
    declared = decode(raw)
    return list(_tools(declared if isinstance(declared, list) else [declared]))


def _tools(entries: list[Any]) -> Iterator[Tool]:
    for entry in entries:
        if not isinstance(entry, dict) or "cachePoint" in entry:
            continue
        members = entry.pop("functionDeclarations", None) or entry.pop("function_declarations", None)
        if entry.get("type") == "namespace":
            members, entry = entry.get("tools"), {}
        if isinstance(members, list):
            yield from _tools(members)
        if "name" in entry or "type" in entry:
            yield _tool(entry, entry.get("type"))
        else:  # Bedrock and Gemini wrap each tool in a key that gives its kind
            yield from (_tool({kind: inner}, kind) for kind, inner in entry.items() if isinstance(inner, dict))


def _tool(entry: dict[str, Any], kind: object) -> Tool:
    entry.pop("cache_control", None)
    inner = entry.get(kind) if isinstance(kind, str) else None
    name = entry.get("name") or (inner.get("name") if isinstance(inner, dict) else None) or kind
    built_in = kind not in (None, "function", "custom", "toolSpec")
    return Tool(tool_name(str(name)), encode(entry), entry.get("defer_loading") is True, built_in)
