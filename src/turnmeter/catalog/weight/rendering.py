"""Estimates the tokens that a provider makes of a catalog. The constants were fitted to recorded counts."""

import re
from collections.abc import Callable
from typing import Any

from msgspec import Struct
from msgspec.json import encode
from msgspec.structs import replace

from turnmeter.catalog.documents import Json, compact, spaced
from turnmeter.catalog.model import Tool
from turnmeter.catalog.schema import walk, without
from turnmeter.catalog.weight import typescript
from turnmeter.catalog.weight.tokenizer import count

# Anthropic's published size of the prompt that it adds for tools, with tool_choice "auto".
_CLAUDE_OVERHEAD = {(4, 0): 313, (4, 1): 313, (4, 5): 496, (4, 6): 497, (4, 7): 675, (4, 8): 290, (5, 0): 354}


class Rendering(Struct, frozen=True, kw_only=True):
    model: str
    provider: str | None
    calibrated: bool
    tool_text: Callable[[Tool], str]
    schema_text: Callable[[Json], str]
    factor: float = 1.0
    overhead: int = 0
    seam: str = ""  # how the previous tool's text ends, where that shares a token with this one's start
    weighed: dict[bytes, int] = {}

    @property
    def label(self) -> str:
        return f"{'' if self.calibrated else 'uncalibrated '}estimate for {self.model}"

    def text(self, text: str) -> int:
        return round(self.factor * count(text))

    def tool(self, tool: Tool) -> int:
        """Each is written out once, however many totals and versions of a catalog it is in."""
        if tool.built_in:
            return 0
        if (key := encode(tool.seen)) not in self.weighed:
            self.weighed[key] = self.text(self.seam + self.tool_text(tool)) - self.text(self.seam)
        return self.weighed[key]

    def total(self, tools: list[Tool]) -> int:
        """What every call pays: deferred tools are not in it."""
        loaded = [tool for tool in tools if not tool.deferred]
        return self.overhead + sum(map(self.tool, loaded)) if loaded else 0


def rendering_for(model: str, tools: list[Tool]) -> Rendering:
    name = model.lower().rpartition("/")[2]
    shapes = {tool.shape for tool in tools}
    if "claude" in name:
        rendering = _claude(model, _version(name))
    elif "gemini" in name:
        rendering = _gemini(model, _version(name))
    elif re.match(r"(ft:|openai[:.])?((chat)?gpt|o\d|codex)", name):
        rendering = _openai(model, name, responses="openai-responses" in shapes)
    else:  # open models' templates mostly print the JSON
        rendering = Rendering(model=model, provider=None, calibrated=False, tool_text=_json_line, schema_text=spaced)
    # The prompt that ElevenLabs builds from a tool cannot be seen.
    return replace(rendering, calibrated=False) if "elevenlabs" in shapes else rendering


def _version(name: str) -> tuple[int, int]:
    found = re.search(r"(?<!\d)(\d)(?:[-.](\d{1,2}))?(?!\d)", name)
    return (int(found[1]), int(found[2] or 0)) if found else (99, 0)


def _openai(model: str, name: str, responses: bool) -> Rendering:
    version = _version(name)
    older = bool(re.search(r"gpt-4(o|\.1)", name))
    chat, in_responses = (2, -3) if version < (5, 0) else (83, 1) if version < (5, 2) else (83, 15)
    return Rendering(
        model=model,
        provider="openai",
        calibrated=(older or "gpt-5" in name) and not re.search("realtime|audio", name),
        tool_text=typescript.declaration,
        schema_text=typescript.type_of,
        overhead=count(typescript.OPENING + typescript.CLOSING) + (in_responses if responses else chat),
        seam=";\n\n",
    )


def _claude(model: str, version: tuple[int, int]) -> Rendering:
    return Rendering(
        model=model,
        provider="anthropic",
        calibrated=(4, 0) <= version <= (4, 6),
        tool_text=lambda tool: f"<function>{spaced(dict(sorted(tool.seen.items())))}</function>\n",
        schema_text=spaced,
        factor=1.10 * (1.3 if version > (4, 6) else 1),  # the later tokenizer is documented as giving about 30% more
        overhead=_CLAUDE_OVERHEAD[max((known for known in _CLAUDE_OVERHEAD if known <= version), default=(4, 0))],
    )


def _gemini(model: str, version: tuple[int, int]) -> Rendering:
    def declaration(tool: Tool) -> str:
        description, parameters = compact(tool.description), _gemini_schema(tool.parameters)
        return f"declaration:default_api:{tool.name}{{description:{description},parameters:{parameters}}}"

    if version <= (2, 0):
        return Rendering(
            model=model,
            provider="gemini",
            calibrated=False,
            tool_text=lambda tool: f"{tool.name} {tool.description} {_words(tool.parameters)}",
            schema_text=_words,
        )
    calibrated = (2, 5) <= version < (4, 0)
    return Rendering(
        model=model,
        provider="gemini",
        calibrated=calibrated,
        tool_text=declaration,
        schema_text=_gemini_schema,
        factor=1.08,
    )


def _gemini_schema(schema: Json) -> str:
    return _unquoted(without(schema, "title", "additionalProperties", "$schema"))


def _unquoted(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_unquoted(item)}" for key, item in value.items()) + "}"
    return "[" + ",".join(map(_unquoted, value)) + "]" if isinstance(value, list) else compact(value)


def _words(schema: Json) -> str:
    parts = (
        [node.get("description"), *(node.get("properties") or ()), *(node.get("enum") or ())] for node in walk(schema)
    )
    return " ".join(str(word) for words in parts for word in words if word)


def _json_line(tool: Tool) -> str:
    return spaced({"type": "function", "function": tool.seen}) + "\n"
