"""Every recorded field, with the question that it answers."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct

from turnmeter.report import Column, Report, Table
from turnmeter.store import schema


class Recorded(NamedTuple):
    record: type[Struct]  # the one that declares the field
    field: schema.Field


def recorded_fields() -> list[Recorded]:
    found = {
        (owner, field.name): Recorded(owner, field) for kind in schema.TYPES.values() for owner, field in _walk(kind)
    }
    return list(found.values())


def fields() -> Report:
    tables: dict[type[Struct], Table] = {}
    columns = [Column("field", "field"), Column("question", "question")]
    for record, field in recorded_fields():
        table = tables.setdefault(record, Table(record.__name__, record.__name__, columns, []))
        kind = field.record.__name__ if field.record else schema.sql_type(field.kind)
        table.rows.append({"field": field.name, "type": kind, "question": field.question})
    note = "Every event has the fields of Event, and those that belong to a turn have TurnEvent's too."
    return Report(title="What is recorded, and why", summary=[note], tables=list(tables.values()))


def _walk(record: type[Struct]) -> Iterator[Recorded]:
    for field in sorted(schema.fields(record), key=lambda field: len(_owner(record, field.name).__mro__)):
        yield Recorded(_owner(record, field.name), field)
        if field.record:
            yield from _walk(field.record)


def _owner(record: type[Struct], name: str) -> type[Struct]:
    return next(
        base for base in reversed(record.__mro__) if issubclass(base, Struct) and name in base.__struct_fields__
    )
