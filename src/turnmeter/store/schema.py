"""SQL columns, derived from the event types."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from msgspec import Struct, inspect

from turnmeter.events import EVENT_TYPES
from turnmeter.events.base import Event
from turnmeter.events.calls import Usage
from turnmeter.store.sql import literal

TYPES: dict[str, type[Event]] = {str(kind.__struct_config__.tag): kind for kind in EVENT_TYPES}

USAGE_COUNTS = ", ".join(f"usage.{name} AS {name}" for name in Usage.__struct_fields__ if name != "model")

_SCALARS = {
    inspect.BoolType: "BOOLEAN",
    inspect.IntType: "BIGINT",
    inspect.FloatType: "DOUBLE",
    inspect.StrType: "VARCHAR",
}


class Field(NamedTuple):
    name: str
    question: str
    kind: inspect.Type
    default: object

    @property
    def record(self) -> type[Struct] | None:
        """The record type that this field holds, alone or in a list."""
        kind = bare(self.kind.item_type) if isinstance(self.kind, inspect.CollectionType) else self.kind
        return kind.cls if isinstance(kind, inspect.StructType) else None


@cache
def fields(record: type[Struct]) -> tuple[Field, ...]:
    info = inspect.type_info(record)
    assert isinstance(info, inspect.StructType)
    return tuple(Field(field.name, _question(field.type), bare(field.type), field.default) for field in info.fields)


def columns(tag: str) -> dict[str, str]:
    return {field.name: sql_type(field.kind) for field in fields(TYPES[tag])}


def sql_type(kind: inspect.Type) -> str:
    match kind := bare(kind):
        case inspect.StructType():
            return "STRUCT({})".format(", ".join(f'"{part.name}" {sql_type(part.type)}' for part in kind.fields))
        case inspect.CollectionType():
            return f"{sql_type(kind.item_type)}[]"
        case inspect.DictType():
            return f"MAP({sql_type(kind.key_type)}, {sql_type(kind.value_type)})"
        case inspect.LiteralType():
            return "VARCHAR"
        case _:
            return _SCALARS[type(kind)]


def select(tag: str, sources: list[str]) -> str:
    """One type's events from several relations, with the defaults that lines leave out and older files lack."""
    parts = [select_nothing(tag), *(f"SELECT * FROM {source}" for source in sources)]
    return completed(tag, f"({' UNION ALL BY NAME '.join(parts)})")


def select_nothing(tag: str) -> str:
    nothing = ", ".join(f'CAST(NULL AS {kind}) AS "{name}"' for name, kind in columns(tag).items())
    return f"SELECT {nothing} WHERE false"


def completed(tag: str, relation: str) -> str:
    """The events of a relation that has every column, with their defaults and what follows from their fields."""
    return f"SELECT {', '.join(_expressions(tag))} FROM {relation} AS stored"


def _expressions(tag: str) -> Iterator[str]:
    for name, _, _, default in fields(TYPES[tag]):
        if name == "started_at":
            yield "make_timestamp(CAST(stored.started_at * 1e6 AS BIGINT)) AS started_at"
            yield "stored.started_at AS started_s"
        elif default == ():
            yield f'coalesce("{name}", []) AS "{name}"'
        elif isinstance(default, str | int | float):
            yield f'coalesce("{name}", {literal(default)}) AS "{name}"'
        else:
            yield f'"{name}"'
        if name == "outer_turn_ids":
            yield "stored.outer_turn_ids[-1] AS parent_turn_id"
            yield "coalesce(stored.outer_turn_ids[1], turn_id) AS root_turn_id"


def _question(kind: inspect.Type) -> str:
    return str((kind.extra_json_schema or {}).get("description", "")) if isinstance(kind, inspect.Metadata) else ""


def bare(kind: inspect.Type) -> inspect.Type:
    if isinstance(kind, inspect.Metadata):
        return bare(kind.type)
    if isinstance(kind, inspect.UnionType):
        return bare(next(option for option in kind.types if not isinstance(option, inspect.NoneType)))
    return kind
