"""A tool as the TypeScript-like declaration that matches OpenAI's token counts."""

from typing import Any

from turnmeter.catalog.documents import MAX_DEPTH, Json, spaced
from turnmeter.catalog.model import Tool
from turnmeter.catalog.schema import resolve

OPENING = "# Tools\n\n## functions\n\nnamespace functions {\n\n"
CLOSING = "} // namespace functions"
_COMPOSING = {"anyOf", "oneOf", "allOf"}
_SCALARS = {"integer": "number", "number": "number", "string": "string", "boolean": "boolean", "null": "null"}


def declaration(tool: Tool) -> str:
    argument = type_of(tool.parameters)
    signature = "()" if argument in ("object", "any") else f"(_: {argument})"
    return f"{_comment(tool.description)}type {tool.name} = {signature} => any;\n\n"


def type_of(root: Json) -> str:
    return _Types(root).of(root, 0)


def _comment(text: str | None) -> str:
    if text and "\n" in text:
        return "".join(map(_comment, text.split("\n")))
    return f"// {line}\n" if text and (line := text.strip()) else ""


class _Types:
    """Spells a definition out where it is first used and names it after that, so the text cannot outgrow the schema."""

    def __init__(self, root: Json) -> None:
        self._root = root
        self._spelled = {id(root)}

    def of(self, schema: Any, depth: int) -> str:
        if not isinstance(schema, dict):
            return "any"
        if reference := schema.get("$ref"):
            target = resolve(reference, self._root)
            if target is None or id(target) in self._spelled or depth > MAX_DEPTH:
                return str(reference.rpartition("/")[2])
            self._spelled.add(id(target))
            return self.of(target, depth + 1)
        if "const" in schema or schema.get("enum"):
            return " | ".join(map(spaced, schema.get("enum") or [schema["const"]]))
        kinds = schema.get("type") or ("object" if "properties" in schema else "array" if "items" in schema else "any")
        if isinstance(kinds, str) and _COMPOSING.isdisjoint(schema):
            return self._of_kind(kinds, schema, depth + 1)
        branches = " | ".join(self.of(b, depth + 1) for b in schema.get("anyOf") or schema.get("oneOf") or [])
        parts = [*filter(None, [branches]), *(self.of(part, depth + 1) for part in schema.get("allOf") or [])]
        if not parts or schema.get("properties"):
            listed = dict.fromkeys(kinds if isinstance(kinds, list) else [kinds])
            parts.insert(0, " | ".join(self._of_kind(kind, schema, depth + 1) for kind in listed))
        return " & ".join(parts)

    def _of_kind(self, kind: str, schema: Json, depth: int) -> str:
        if kind == "array":
            items = schema.get("prefixItems") or schema.get("items")
            if isinstance(items, list):
                return f"[{', '.join(self.of(item, depth) for item in items)}]"
            return f"{self.of(items, depth)}[]"
        if kind != "object":
            return _SCALARS.get(kind, "any")
        if not schema.get("properties"):
            return "object"
        required = set(schema["required"]) if isinstance(schema.get("required"), list) else set()
        lines = []
        for name, child in schema["properties"].items():
            notes = child if isinstance(child, dict) else {}
            default = notes.get("default")
            remark = (
                "" if default is None else f" // default: {default if isinstance(default, str) else spaced(default)}"
            )
            optional = "" if name in required else "?"
            lines.append(f"{_comment(notes.get('description'))}{name}{optional}: {self.of(child, depth)},{remark}\n")
        return "{\n" + "".join(lines) + "}"
