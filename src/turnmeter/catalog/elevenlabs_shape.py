"""An ElevenLabs tool in any of its spellings (the API's, the JavaScript SDK's, the console's), as the API's."""

import re
from functools import lru_cache
from typing import Any

from turnmeter.catalog.documents import Json
from turnmeter.catalog.schema import rewritten, without

_TYPES = ("client", "webhook", "system", "api_integration_webhook", "smb")
_MARKS = {"tool_config", "expects_response", "api_schema", "response_timeout_secs", "dynamic_variables"}
_BOOKKEEPING = ("id", "access_info", "usage_stats", "response_mocks")
_SCHEMAS = ("parameters", "query_params_schema", "request_body_schema", "response_body_schema")
_USERS_KEYS = ("request_headers", "dynamic_variable_placeholders")
_FILLED_BY_SERVER = ("dynamic_variable", "constant_value", "is_system_provided", "is_omitted", "value_type")
_UNSEEN = (*_FILLED_BY_SERVER, "allowed_values", "allowed_values_dynamic_variable", "required_constraints")


@lru_cache(maxsize=1024)
def snake(key: str) -> str:
    return key if key.islower() else re.sub("(?<=[a-z0-9])(?=[A-Z])", "_", key).lower()


def field(node: Any, *path: str) -> Any:
    """What lies at a path of keys in either spelling, or None."""
    for name in path:
        pairs = node.items() if isinstance(node, dict) else ()
        node = next((value for key, value in pairs if value and snake(key) == name), None)
    return node


def is_tool(entry: Json) -> bool:
    return entry.get("type", "").lower() in _TYPES or not _MARKS.isdisjoint(map(snake, entry))


def normalised(entry: Json) -> Json:
    config = field(entry, "tool_config") or entry
    if not isinstance(config, dict):
        raise ValueError("tool_config should be an object")
    tool: Json = _respelled({key: value for key, value in config.items() if snake(key) not in _BOOKKEEPING})
    tool["type"] = str(tool.get("type") or ("webhook" if "api_schema" in tool else "client")).lower()
    if not isinstance(tool.get("expects_response"), bool | None):
        raise ValueError(f"expects_response should be true or false, without quotes, not {tool['expects_response']!r}")
    if not isinstance(tool.get("api_schema") or {}, dict):
        raise ValueError("api_schema should be an object")
    return tool


def _respelled(node: Any) -> Any:
    if isinstance(node, list):
        return [_respelled(item) for item in node]
    if not isinstance(node, dict):
        return node
    result: Json = {}
    for spelling, value in node.items():
        key = snake(spelling)
        if key in _SCHEMAS:
            value = _schema(value)
        elif key == "path_params_schema":
            value = (_schema({"properties": value}) if value else {}).get("properties", {})
        elif key == "request_headers" and isinstance(value, list):
            value = {str(field(header, "name")): _header(header) for header in value}
        elif key not in _USERS_KEYS:
            value = _respelled(value)
        _put(result, key, value)
    return result


def _put(result: Json, key: str, value: Any) -> None:
    if result.get(key) in (None, "", {}, []):
        result[key] = value
    elif value not in (None, "", {}, [], result[key]):
        raise ValueError(f"{key} is given in two spellings, with different values; remove one")


def _header(header: Any) -> Any:
    references = {key: field(header, key) for key in ("secret_id", "variable_name") if field(header, key)}
    return references or field(header, "value") or ""


def _schema(schema: Any) -> Any:
    if isinstance(schema, list):
        schema = {"type": "object", "properties": schema} if schema else None
    return rewritten(schema, _schema_node)


def _schema_node(written: Json) -> Json:
    node: Json = {}
    for key, value in written.items():
        _put(node, snake(key) if snake(key) in _UNSEEN else key, value)
    if isinstance(listed := node.get("properties"), list):
        if not all(isinstance(item, dict) and isinstance(item.get("id"), str) for item in listed):
            raise ValueError("each parameter in a list needs an id")
        node["properties"] = {item["id"]: item for item in listed}
        if len(node["properties"]) < len(listed):
            raise ValueError("two parameters in a list have the same id")
    if isinstance(properties := node.get("properties"), dict):
        flagged = [name for name, child in properties.items() if field(child, "required") is True]
        named = node["required"] if isinstance(node.get("required"), list) else []
        if flagged:
            node["required"] = list(dict.fromkeys([*map(str, named), *flagged]))
    if isinstance(node.get("required"), bool):
        del node["required"]
    node.pop("id", None)
    # The console keeps what was typed under the other choices, and value_type says which one counts.
    if node.get("value_type") == "llm_prompt":
        node.update(value_type=None, dynamic_variable=None, constant_value=None)
    elif node.get("dynamic_variable") or node.get("constant_value") not in (None, ""):
        node.pop("value_type", None)
    return {key: value for key, value in node.items() if not _is_blank(key, value)}


def _is_blank(key: str, value: Any) -> bool:
    if key == "constant_value":
        return value in (None, "")
    return (value is None and key not in ("default", "const")) or (not value and key in (*_UNSEEN, "description"))


def model_parameters(tool: Json) -> Any:
    """The parameters that the model fills in. A webhook's path, query and body are taken together."""
    if not (api := tool.get("api_schema")):
        return _seen(tool.get("parameters"))
    path = api.get("path_params_schema") or {}
    parts = {
        "path": {"properties": path, "required": list(path) if isinstance(path, dict) else []},
        "query": api.get("query_params_schema") or {},
        "body": api.get("request_body_schema") or {},
    }
    merged: Json = {"type": "object", "properties": {}}
    for place, part in parts.items():
        part = _seen(part)
        if not isinstance(part, dict) or not isinstance(properties := part.get("properties", {}), dict):
            raise ValueError(f"the {place} parameters should be an object")
        names = {name: f"{place}.{name}" if name in merged["properties"] else name for name in properties}
        merged["properties"] |= {names[name]: child for name, child in properties.items()}
        if isinstance(required := part.get("required"), list) and required:
            merged["required"] = [*merged.get("required", []), *(names.get(str(name), name) for name in required)]
        merged |= {key: value for key, value in part.items() if key not in ("type", "properties", "required")}
    return merged


def _seen(schema: Any) -> Any:
    def without_filled(node: Json) -> Json:
        if not isinstance(properties := node.get("properties"), dict):
            return node
        filled = {n for n, child in properties.items() if isinstance(child, dict) and child.keys() & _FILLED_BY_SERVER}
        node = node | {"properties": {name: child for name, child in properties.items() if name not in filled}}
        if isinstance(node.get("required"), list):
            node["required"] = [name for name in node["required"] if str(name) not in filled]
        return node

    return without(rewritten(schema, without_filled), *_UNSEEN)
