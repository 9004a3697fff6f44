"""A schema as the plain alternatives that it allows, with `$ref`, `allOf`, unions and lists of types worked out."""

from typing import Any

from turnmeter.catalog.documents import MAX_DEPTH, Json, canonical
from turnmeter.catalog.schema import resolve

MAX_ALTERNATIVES = 2_000
MAX_STEPS = 2_000_000
_COMPOSING = {"$ref", "allOf", "anyOf", "oneOf", "nullable"}
_NOTES = {"description", "title", "default", "examples", "$comment", "$defs", "definitions", "$schema"}
_NOT_OWN = _COMPOSING | _NOTES
_VALUE_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}


class TooComplex(Exception):
    pass


class Alternatives:
    """Each alternative has one `type` or none, and any fixed values under `enum`."""

    def __init__(self, root: Json) -> None:
        self._root = root
        self._known: dict[int, tuple[Any, list[Json]]] = {}  # holds each node, so that its id stays its own
        self._steps = 0

    def spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise TooComplex(f"its unions and references take more than the limit of {MAX_STEPS:,} steps to compare")

    def of(self, schema: Any, depth: int = 0) -> list[Json]:
        if not isinstance(schema, dict):
            return [] if schema is False else _ANYTHING
        if id(schema) not in self._known:
            if depth > MAX_DEPTH:
                raise TooComplex(f"its references run deeper than the limit of {MAX_DEPTH}")
            self._known[id(schema)] = (schema, [])  # a reference straight back to here adds nothing
            self._known[id(schema)] = (schema, self._expand(schema, depth + 1))
        return self._known[id(schema)][1]

    def _expand(self, schema: Json, depth: int) -> list[Json]:
        own = {k: v for k, v in schema.items() if k not in _NOT_OWN and (v is not None or k == "const")}
        factors = [self.of(part, depth) for part in schema.get("allOf") or []]
        if reference := schema.get("$ref"):
            target = resolve(reference, self._root)
            factors.append([{"type": reference}] if target is None else self.of(target, depth))
        for keyword in ("anyOf", "oneOf"):
            if schema.get(keyword) is not None:
                branches = [self.of(branch, depth) for branch in schema[keyword]]
                self.spend(sum(map(len, branches)))
                factors.append(list({id(option): option for options in branches for option in options}.values()))
        result, *rest = [_by_type(own), *factors] if own or not factors else factors
        for factor in rest:
            if len(result) * len(factor) > MAX_ALTERNATIVES:
                raise TooComplex(f"its unions multiply to more than the limit of {MAX_ALTERNATIVES:,} alternatives")
            result = [both for left in result for right in factor if (both := self._both(left, right)) is not None]
        return [*result, {"type": "null"}] if schema.get("nullable") is True else result

    def _both(self, left: Json, right: Json) -> Json | None:
        """What meets both, or None if nothing can."""
        self.spend(10 + sum(len(side.get(key) or ()) for side in (left, right) for key in ("properties", "enum")))
        merged = left | right
        kinds = {left.get("type"), right.get("type")} - {None}
        if len(kinds) > 1 and kinds != {"integer", "number"}:
            return None
        if kinds:
            merged["type"] = min(map(str, kinds))
        for key in left.keys() & right.keys():
            ours, theirs = left[key], right[key]
            if key == "properties":
                merged[key] = ours | {n: {"allOf": [ours[n], s]} if n in ours else s for n, s in theirs.items()}
            elif key == "required":
                merged[key] = [*required(left), *required(right)]
            elif key == "enum":
                allowed = values(right)
                merged[key] = [value for text, value in values(left).items() if text in allowed]
            elif key == "items" and isinstance(ours, dict) and isinstance(theirs, dict):
                merged[key] = {"allOf": [ours, theirs]}
            elif isinstance(ours, int | float) and isinstance(theirs, int | float):
                merged[key] = (max if "min" in key.lower() else min)(ours, theirs)
        return merged


_ANYTHING: list[Json] = [{}]


def _by_type(node: Json) -> list[Json]:
    if "const" in node:
        node["enum"] = [node.pop("const")]
    kinds = node.get("type")
    if not kinds and node.get("enum"):
        kinds = [type_of(value) for value in node["enum"]]
    elif not kinds:
        kinds = "object" if "properties" in node else "array" if "items" in node else None
    if not isinstance(kinds, list):
        return [node | {"type": kinds}]
    alternatives = [node | {"type": kind} for kind in dict.fromkeys(kinds)]
    if "enum" in node and len(alternatives) > 1:
        for option in alternatives:
            option["enum"] = [value for value in node["enum"] if accepts(option["type"], type_of(value))]
        return [option for option in alternatives if option["enum"]]
    return alternatives


def type_of(value: Any) -> str:
    return _VALUE_TYPES.get(type(value), "null")


def accepts(kind: str | None, other: str | None) -> bool:
    return kind is None or kind == other or (kind, other) == ("number", "integer")


def values(option: Json) -> dict[str, Any]:
    """An enum's values by their JSON text, in which 1.0 is 1 and true is not."""
    listed = option.get("enum") or ()
    return {canonical(int(v) if isinstance(v, float) and v.is_integer() else v): v for v in listed}


def required(option: Json) -> list[str]:
    names = option.get("required")
    return names if isinstance(names, list) else []
