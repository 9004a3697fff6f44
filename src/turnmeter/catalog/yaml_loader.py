"""YAML as JSON would read it: `on`, `no` and `2025-01-01` in an enum stay text, and aliases cannot explode."""

import re
from typing import Any

import yaml

from turnmeter.catalog.documents import MAX_BYTES, MAX_DEPTH, TOO_DEEP, TOO_LARGE, Json, unique_keys
from turnmeter.errors import TurnmeterError

_NODE_BYTES = 8  # what the brackets, quotes and commas of a value count for when aliases are expanded
_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9]*)",
    "float": r"[-+]?([0-9]*\.[0-9]+([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)",
    "merge": r"<<",
}


class _Loader(yaml.CSafeLoader):
    yaml_implicit_resolvers = {  # noqa: RUF012
        None: [(f"tag:yaml.org,2002:{tag}", re.compile(f"(?:{pattern})$")) for tag, pattern in _SCALARS.items()]
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        def pairs() -> list[tuple[str, Any]]:
            if not all(isinstance(key, yaml.ScalarNode) for key, _ in node.value):
                raise ValueError("a key must be text")
            return [(key.value, value) for key, value in node.value]

        try:
            unique_keys([pair for pair in pairs() if pair[0] != "<<"])
            self.flatten_mapping(node)
            merged: Json = dict(pairs())
        except ValueError as error:
            raise yaml.MarkedYAMLError(problem=str(error), problem_mark=node.start_mark) from None
        # Overridden keys are dropped, so that merging this mapping elsewhere does not show them twice.
        node.value = list({key.value: (key, value) for key, value in node.value}.values())
        return {key: self.construct_object(value, deep=True) for key, value in merged.items()}


def parse_yaml(text: str, origin: str) -> Any:
    try:
        _measure(text, origin)
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        place = f":{error.problem_mark.line + 1}:{error.problem_mark.column + 1}" if error.problem_mark else ""
        raise TurnmeterError(f"{origin}{place}: not valid YAML: {error.problem}") from None
    except RecursionError:
        raise TurnmeterError(f"{origin} {TOO_DEEP}") from None
    except (yaml.YAMLError, ValueError, KeyError) as error:
        raise TurnmeterError(f"{origin}: not valid YAML: {error}") from None


def _measure(text: str, origin: str) -> None:
    """Refuse a document by its expanded size and its depth, before any of it is built."""
    size = 0
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, _Loader):
        problem = None
        if isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = len(event.value) + _NODE_BYTES
            size += sizes[event.anchor]
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, size))
            size += _NODE_BYTES
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = size - start
        elif isinstance(event, yaml.AliasEvent):
            size += sizes.get(event.anchor, 0)
            if any(anchor == event.anchor for anchor, _ in opened):
                problem = f"contains itself through the alias *{event.anchor}; use $ref for a recursive schema"
        if size > MAX_BYTES:
            problem = f"{TOO_LARGE} once its aliases are expanded"
        elif len(opened) > MAX_DEPTH:
            problem = TOO_DEEP
        if problem and event.start_mark:
            raise TurnmeterError(f"{origin}:{event.start_mark.line + 1}: the document {problem}")
