"""Finds what a catalog says more than once or never uses. Length alone is never a reason to cut."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby

from msgspec import Struct
from msgspec.structs import replace

from turnmeter.catalog.documents import Json, canonical, compact
from turnmeter.catalog.model import Tool
from turnmeter.catalog.prose import Protection, plain, sentences
from turnmeter.catalog.schema import DEFINITIONS, children, walk, without_unused_definitions
from turnmeter.catalog.weight.rendering import Rendering
from turnmeter.catalog.weight.tokenizer import count
from turnmeter.report import counted

_RUN_WORDS = 8  # fewer words in common are a turn of phrase, unless they are the whole description
_WHOLE_WORDS = 3
_SCHEMA_CHARS = 120
_ENUM_VALUES = 3
_STRUCTURES = {"properties", "enum", "anyOf", "oneOf"}


class Saving(Struct, kw_only=True):
    rule: str
    what: str
    tools: list[str]
    tokens: int  # as the provider renders them
    json_tokens: int


class _Text(Struct):
    tool: str
    text: str
    schema: Json  # the subschema that it describes


def diet(tools: list[Tool], rendering: Rendering, protection: Protection, prompt: str) -> list[Saving]:
    """Savings that do not overlap, the largest first. Each step looks only at what the one before left."""
    tools = [tool for tool in tools if not tool.built_in and not tool.deferred]
    pruned = [replace(tool, parameters=without_unused_definitions(tool.parameters)) for tool in tools]
    savings = list(_unused_definitions(tools, pruned, rendering))
    repeated, texts = _repeated_schemas(pruned, rendering, protection)
    savings += repeated + _repeated_text(texts, rendering, protection, prompt)
    return sorted(savings, key=lambda saving: (-saving.json_tokens, saving.what))


def _unused_definitions(tools: list[Tool], pruned: list[Tool], rendering: Rendering) -> Iterator[Saving]:
    pairs = [(old, new) for old, new in zip(tools, pruned, strict=True) if old.parameters != new.parameters]
    if not pairs:
        return
    blocks = {canonical([old.parameters.get(key) for key in DEFINITIONS]) for old, _ in pairs}
    idle = sum(not new.parameters.keys() & DEFINITIONS for _, new in pairs)
    carried = "the same $defs repeated on" if len(blocks) == 1 < len(pairs) else "unused $defs on"
    yield Saving(
        rule="unused-defs",
        what=f"{carried} {counted(len(pairs), 'tool')}, of which {idle} never refer to any",
        tools=[old.name for old, _ in pairs],
        tokens=sum(rendering.tool(old) - rendering.tool(new) for old, new in pairs),
        json_tokens=sum(count(compact(old.parameters)) - count(compact(new.parameters)) for old, new in pairs),
    )


def _repeated_schemas(
    tools: list[Tool], rendering: Rendering, protection: Protection
) -> tuple[list[Saving], list[_Text]]:
    """The structures that an earlier tool already spelled out, and the descriptions outside those copies."""
    owners: dict[str, tuple[str, str, Json]] = {}
    copies: dict[str, list[str]] = defaultdict(list)
    texts = []
    for tool in tools:
        texts.append(_Text(tool.name, tool.description, tool.parameters))
        pending = [("", tool.parameters)]
        while pending:
            step, node = pending.pop()
            structured = step and not _STRUCTURES.isdisjoint(node)
            if structured and len(key := canonical(node)) >= _SCHEMA_CHARS:
                owner = owners.setdefault(key, (tool.name, step.rpartition(".")[2], node))[0]
                said = (sentence for inner in walk(node) for sentence in sentences(inner.get("description") or ""))
                if owner != tool.name and not any(map(protection.covers, said)):
                    copies[key].append(tool.name)
                    continue
            if node.get("description"):
                texts.append(_Text(tool.name, node["description"], node))
            pending += reversed(children(node))
    savings = []
    for key, names in copies.items():
        owner, name, node = owners[key]
        tokens = rendering.text(rendering.schema_text({"properties": {name: node}}))
        savings.append(
            Saving(
                rule="repeated-schema",
                what=f"the schema of {name!r} in {owner}",
                tools=list(dict.fromkeys(names)),
                tokens=tokens * len(names),
                json_tokens=count(compact(node)) * len(names),
            )
        )
    return savings, texts


def _repeated_text(texts: list[_Text], rendering: Rendering, protection: Protection, prompt: str) -> list[Saving]:
    prompt_words = _comparable(prompt.split())
    owners: dict[tuple[str, ...], str | None] = dict.fromkeys(_runs(prompt_words))  # None stands for the prompt
    owners |= dict.fromkeys(tuple(_comparable(sentence.split())) for sentence in sentences(prompt))
    found: dict[tuple[str, str], list[str]] = defaultdict(list)
    for item in texts:
        words = item.text.split()
        rules = [""] * len(words)  # what each word falls under, if anything
        for start, run in enumerate(_runs(_comparable(words))):
            if (owner := owners.setdefault(run, item.tool)) != item.tool:
                rule, span = "repeated-text" if owner else "repeats-prompt", slice(start, start + len(run))
                rules[span] = [earlier or rule for earlier in rules[span]]
        enums = _enums(item.schema)
        if not enums and not any(rules):
            continue
        marks: list[str] = []
        for sentence in sentences(item.text):
            split = sentence.split()
            marked = rules[len(marks) : len(marks) + len(split)]
            for span in _enum_lists(split, enums):
                marked[span] = ["enum-in-description"] * len(marked[span])
            marks += [""] * len(split) if any(marked) and protection.covers(sentence) else marked
        for mark, group in groupby(zip(marks, words, strict=True), key=lambda pair: pair[0]):
            if mark and (len(phrase := [word for _, word in group]) >= _WHOLE_WORDS or mark == "enum-in-description"):
                found[mark, " ".join(phrase)].append(item.tool)
    return [
        Saving(
            rule=rule,
            what=text,
            tools=list(dict.fromkeys(names)),
            tokens=rendering.text(text) * len(names),
            json_tokens=count(compact(text)[1:-1]) * len(names),
        )
        for (rule, text), names in found.items()
    ]


def _comparable(words: list[str]) -> list[str]:
    return [word.casefold().strip(".,;:!?") for word in words]


def _runs(words: list[str]) -> list[tuple[str, ...]]:
    if len(words) < _RUN_WORDS:
        return [tuple(words)] if len(words) >= _WHOLE_WORDS else []
    return [tuple(words[start : start + _RUN_WORDS]) for start in range(len(words) - _RUN_WORDS + 1)]


def _enums(schema: Json) -> dict[str, frozenset[str]]:
    """For each value of an enum here or directly below, all the values of that enum."""
    enums: dict[str, frozenset[str]] = {}
    for node in (schema, *(child for _, child in children(schema))):
        if listed := node.get("enum"):
            values = frozenset(plain(str(value)).strip() for value in listed)
            if len(values) >= _ENUM_VALUES:
                enums |= dict.fromkeys(values, values)
    return enums


@lru_cache(maxsize=2**15)
def _values_in(word: str) -> tuple[str, ...]:
    return tuple(filter(None, (plain(part).strip() for part in re.split("[|/,]", word))))


def _enum_lists(words: list[str], enums: dict[str, frozenset[str]]) -> Iterator[slice]:
    """Where an enum's values are listed bare. A list that explains each value says more than the enum does."""
    if not enums:
        return
    joins = {"or", "and"} - enums.keys()
    start = 0
    for listing, group in groupby(map(_values_in, words), key=(joins | enums.keys()).issuperset):
        span = list(group)
        if listing and (values := {part for parts in span for part in parts} - joins) and values >= enums[min(values)]:
            yield slice(start, start + len(span))
        start += len(span)
