"""Finds its way around a JSON Schema: subschemas, references and descriptions."""

from collections.abc import Callable
from typing import Any
from unicodedata import normalize
from urllib.parse import unquote

from turnmeter.catalog.documents import Json
from turnmeter.catalog.model import Tool

DEFINITIONS = ("$defs", "definitions")
_NAMED = {"properties", "patternProperties", "dependentSchemas", *DEFINITIONS}
_LISTED = {"anyOf", "oneOf", "allOf", "prefixItems", "items"}
_SINGLE = {"items", "additionalProperties", "contains", "propertyNames", "not", "if", "then", "else"}
_TYPES = {"string", "number", "integer", "boolean", "null", "array", "object"}
_NESTING = _NAMED | _LISTED | _SINGLE
_EXPECTED: dict[str, tuple[tuple[type, ...], str]] = {
    **dict.fromkeys(_NAMED, ((dict,), "an object")),
    **dict.fromkeys(("anyOf", "oneOf", "allOf", "prefixItems", "enum"), ((list,), "a list")),
    **dict.fromkeys(("description", "$ref"), ((str,), "text")),
    "required": ((list, bool), "a list"),
    "type": ((str, list), "text or a list"),
}


def children(schema: Json) -> list[tuple[str, Json]]:
    """The subschemas directly below, each with the step that leads to it."""
    found: list[tuple[str, Json]] = []
    if _NESTING.isdisjoint(schema):
        return found
    for key, value in schema.items():
        if key in _NAMED and isinstance(value, dict):
            found += [(f"{key}.{name}", child) for name, child in value.items() if isinstance(child, dict)]
        elif key in _LISTED and isinstance(value, list):
            found += [(f"{key}[{index}]", child) for index, child in enumerate(value) if isinstance(child, dict)]
        elif key in _SINGLE and isinstance(value, dict):
            found.append((key, value))
    return found


def walk(schema: Json) -> list[Json]:
    """Every subschema as written, in order. References are not followed."""
    found = [schema]
    for _, child in children(schema):
        found += walk(child)
    return found


def rewritten(schema: Any, change: Callable[[Json], Json]) -> Any:
    """A copy with `change` applied to every subschema, outermost first. Names and values are left as they are."""
    if not isinstance(schema, dict):
        return schema
    copy = dict(change(schema))
    for key, value in copy.items():
        if key in _NAMED and isinstance(value, dict):
            copy[key] = {name: rewritten(child, change) for name, child in value.items()}
        elif key in _LISTED and isinstance(value, list):
            copy[key] = [rewritten(child, change) for child in value]
        elif key in _SINGLE:
            copy[key] = rewritten(value, change)
    return copy


def without(schema: Any, *keywords: str) -> Any:
    return rewritten(schema, lambda node: {key: value for key, value in node.items() if key not in keywords})


def validate(schema: Json, place: str) -> None:
    """Raise ValueError unless the keywords that the rest of the code relies on hold what they should."""
    for key, value in schema.items():
        if value is None or key not in _EXPECTED:
            continue
        kinds, wanted = _EXPECTED[key]
        if (kind := type(value)) not in kinds:
            raise ValueError(f"{place}.{key} should be {wanted}")
        if kind is list and key in ("required", "type") and set(map(type, value)) - {str}:
            raise ValueError(f"{place}.{key} should list only text; put null and numbers in quotes")
        if kind is str and key == "type" and value not in _TYPES and value != (meant := _spelled(value)):
            raise ValueError(f"{place}.type should be {meant!r}, not {value!r}")
    for step, child in children(schema):
        validate(child, f"{place}.{step}")


def _spelled(kind: str) -> str:
    return normalize("NFKC", kind).strip().rstrip(".").lower()


def resolve(reference: str, root: Json) -> Any:
    """What a local `$ref` points to, or None. Other documents are never fetched."""
    if reference != "#" and not reference.startswith("#/"):
        return None
    node: Any = root
    for part in _steps(reference):
        if isinstance(node, list):
            node = node[int(part)] if part.isdecimal() and len(part) < 10 and int(part) < len(node) else None
        else:
            node = node.get(part) if isinstance(node, dict) else None
    return node if isinstance(node, dict | bool) else None


def _steps(reference: str) -> list[str]:
    return [unquote(part).replace("~1", "/").replace("~0", "~") for part in reference.split("/")[1:]]


def without_unused_definitions(root: Json) -> Json:
    if not any(root.get(key) for key in DEFINITIONS):
        return root
    used: set[tuple[str, ...]] = set()
    pending: list[Any] = [{key: value for key, value in root.items() if key not in DEFINITIONS}]
    while pending:
        node = pending.pop()
        if isinstance(node, list):
            pending += node
        elif isinstance(node, dict):
            pending += node.values()
            if not isinstance(reference := node.get("$ref"), str):
                continue
            if resolve(reference, root) is None:
                return root  # an anchor or an id could mean any of them
            if len(steps := tuple(_steps(reference)[:2])) == 2 and steps[0] in DEFINITIONS and steps not in used:
                used.add(steps)
                pending.append(root[steps[0]][steps[1]])
    kept = {key: {n: s for n, s in (root.get(key) or {}).items() if (key, n) in used} for key in DEFINITIONS}
    return {key: kept.get(key, value) for key, value in root.items() if kept.get(key, True)}


def parameter_descriptions(tool: Tool) -> list[str]:
    return [node["description"] for node in walk(tool.parameters) if node.get("description")]
