"""Where a live source has come to differ from the repository."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from turnmeter.catalog.documents import Json
from turnmeter.catalog.model import Tool
from turnmeter.catalog.outcome import Problem
from turnmeter.catalog.schema import rewritten
from turnmeter.catalog.secrets import redacted


def drift(kept: list[Tool], live: list[Tool]) -> Iterator[Problem]:
    ours, theirs = {tool.name: tool for tool in kept}, {tool.name: tool for tool in live}
    for name in theirs:
        if name not in ours:
            yield Problem("error", "drift", f"{name} is live, but not in the repository", name)
    for name, tool in ours.items():
        if name not in theirs:
            yield Problem("error", "drift", f"{name} is in the repository, but not live", name, tool.origin)
        elif places := list(islice(_places(tool, theirs[name]), 3)):
            yield Problem(
                "error", "drift", f"{name} differs from the live one at {', '.join(places)}", name, tool.origin
            )


def _places(ours: Tool, theirs: Tool) -> Iterator[str]:
    if (ours.shape, ours.definition) == (theirs.shape, theirs.definition):
        return iter(())
    if (left := _seen(ours)) != (right := _seen(theirs)):
        return _differing(left, right, "", blank=())
    if ours.shape != theirs.shape:
        return iter(())
    # A provider adds fields with empty values as its API grows, and that is not drift.
    blank: tuple[Any, ...] = (None, "", [], {}, *([False] if ours.shape == "elevenlabs" else []))
    return _differing(redacted(ours), redacted(theirs), "", blank)


def _seen(tool: Tool) -> Json:
    def tidied(node: Json) -> Json:
        node = {key: value for key, value in node.items() if value or key not in ("required", "properties")}
        return node | {"required": sorted(node["required"])} if isinstance(node.get("required"), list) else node

    return tool.seen | {"parameters": rewritten(tool.parameters, tidied), "expects_response": tool.expects_response}


def _differing(ours: Any, theirs: Any, path: str, blank: tuple[Any, ...]) -> Iterator[str]:
    if blank and isinstance(ours, dict) != isinstance(theirs, dict):
        ours, theirs = ours or {}, theirs or {}
    if isinstance(ours, dict) and isinstance(theirs, dict):
        for key in ours | theirs:
            if not blank and (key not in ours or key not in theirs):
                yield f"{path}{key}"
            elif not blank or key != "required":  # what the model must fill in has been compared already
                yield from _differing(ours.get(key), theirs.get(key), f"{path}{key}.", blank)
    elif ours != theirs and not (ours in blank and theirs in blank):
        yield path.removesuffix(".")
