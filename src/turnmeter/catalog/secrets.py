"""Swaps secrets and personal details for `${TURNMETER_SECRET_...}` placeholders, and back."""

import hashlib
import os
import re
from typing import Any

from turnmeter.catalog.documents import Json, compact
from turnmeter.catalog.model import Tool
from turnmeter.catalog.schema import rewritten
from turnmeter.errors import TurnmeterError

_PLACEHOLDER = re.compile(r"\$\{(TURNMETER_SECRET_\w+)\}")
_SENSITIVE = re.compile(
    r"(headers|secret|secretid|token|password|credentials?|apikey|accesskey|privatekey|authorization|cookies?"
    r"|authconnection|email|phone|phonenumber|sipuri|digits|placeholders|userlocation|createdby|creator(name)?)$"
)
_SCHEMA = re.compile(r"(schema|parameters|inputexamples)$")
_URL = re.compile(r"(?is)([a-z][a-z0-9+]*://[^/?#\s]*)(\S*)")


def redacted(tool: Tool) -> Json:
    """The tool's definition, fit for git. Nothing that the model sees is touched."""
    hidden: Json = _redact(tool.definition, (tool.name,), sensitive=False)
    return hidden


def _redact(value: Any, path: tuple[str, ...], sensitive: bool) -> Any:
    if isinstance(value, list):
        return [_redact(item, (*path, str(index)), sensitive) for index, item in enumerate(value)]
    if isinstance(value, dict):
        return {key: _redact_field(key, item, (*path, key), sensitive) for key, item in value.items()}
    if value in (None, "") or isinstance(value, bool) or _PLACEHOLDER.search(str(value)):
        return value
    if sensitive:
        return _placeholder(path)
    if isinstance(value, str) and (url := _URL.fullmatch(value)):
        # A webhook's path is often its password, so only the host stays.
        return _placeholder(path) if "@" in url[1] else url[1] + (_placeholder(path) if url[2].strip("/") else url[2])
    return value


def _redact_field(key: str, value: Any, path: tuple[str, ...], sensitive: bool) -> Any:
    word = re.sub("[^a-z]", "", key.lower())
    if not sensitive and key in ("name", "description", "title", "icons", "format"):
        return value
    if not sensitive and key != "api_schema" and _SCHEMA.search(word):
        if key == "path_params_schema" and isinstance(value, dict):
            return _redact_constants({"properties": value}, path)["properties"]
        return _redact_constants(value, path)
    return _redact(value, path, sensitive or bool(_SENSITIVE.search(word)))


def _redact_constants(schema: Any, path: tuple[str, ...]) -> Any:
    """A parameter with a constant value is a common home for an API key."""

    def hide(name: str, node: Any) -> Any:
        if not isinstance(node, dict) or not isinstance(node.get("constant_value"), str | list | dict):
            return node
        seen[name] = seen.get(name, 0) + 1
        place = (*path, name + "'" * (seen[name] - 1), "constant")
        return node | {"constant_value": _redact(node["constant_value"], place, sensitive=True)}

    def change(node: Json) -> Any:
        node = hide("value", node)
        if isinstance(properties := node.get("properties"), dict):
            return node | {"properties": {name: hide(name, child) for name, child in properties.items()}}
        return node

    seen: dict[str, int] = {}
    return rewritten(schema, change)


def _placeholder(path: tuple[str, ...]) -> str:
    """Named for its place, never for its value. The suffix keeps apart places that would be spelled alike."""
    words = re.sub("[^A-Z0-9]+", "_", f"{path[0]}_{path[-1]}".upper()).strip("_")
    return f"${{TURNMETER_SECRET_{words}_{hashlib.sha256(compact(path).encode()).hexdigest()[:4].upper()}}}"


def placeholders(value: Any) -> list[str]:
    return list(dict.fromkeys(_PLACEHOLDER.findall(compact(value))))


def filled(document: str) -> str:
    """JSON text with each placeholder replaced from the environment."""
    if missing := [name for name in dict.fromkeys(_PLACEHOLDER.findall(document)) if name not in os.environ]:
        raise TurnmeterError(f"set these environment variables to fill in the secrets: {', '.join(missing)}")
    return _PLACEHOLDER.sub(lambda found: compact(os.environ[found[1]])[1:-1], document)
