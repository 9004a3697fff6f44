"""How events lie in ClickHouse: a table for each type, whose columns follow from the type's fields.

A record's fields become columns of their own, and labels and lists of records are JSON, so that a new field anywhere
is at most a new column. Copies of an event share a key, and every reading folds them into one with FINAL.
"""

import time
from collections.abc import Collection, Iterator
from math import floor
from typing import NamedTuple

from msgspec import inspect

from turnmeter.store import schema
from turnmeter.store.clickhouse.server import Server

SHIPMENTS = "shipments"
PRESENT = "is_present"  # a tuple cannot be NULL, so this element says whether the record is there

# Of two copies the larger version stays. That is the first to arrive, so a second never hides it from a reading.
_ARRIVAL = "arrival"
_NOW = "bitNot(toUInt64(toUnixTimestamp64Micro(now64(6))))"
_KEY = {"started_at": "Float64", "event_id": "String"}
_STORED = {"BOOLEAN": "Bool", "BIGINT": "Int64", "DOUBLE": "Float64"}
# ClickHouse has no type that holds both Int64 and Float64, so queries see every number as the latter.
_READ = {**_STORED, "BIGINT": "Float64"}


class Column(NamedTuple):
    name: str
    kind: str
    source: str  # in DuckDB's SQL, over `schema.select`


class Period(NamedTuple):
    """Part of a table. It holds its start and not its end."""

    version: str
    tag: str
    from_s: int
    to_s: int


def table_name(tag: str) -> str:
    return f"events_{tag}"


def columns(tag: str) -> Iterator[Column]:
    for field in schema.fields(schema.TYPES[tag]):
        name, kind = field.name, field.kind
        if name in _KEY:
            yield Column(name, _KEY[name], "started_s" if name == "started_at" else name)
        elif isinstance(kind, inspect.StructType):
            yield Column(f"has_{name}", "Bool", f'"{name}" IS NOT NULL')
            for part in schema.fields(kind.cls):
                yield Column(f"{name}_{part.name}", _type(part.kind, _STORED), f'"{name}"."{part.name}"')
        elif field.record or isinstance(kind, inspect.DictType):
            yield Column(name, "Nullable(String)", f'CAST(to_json("{name}") AS VARCHAR)')
        else:
            yield Column(name, _type(kind, _STORED), f'"{name}"')


def existing(server: Server) -> dict[str, set[str]]:
    """The columns of each table in the database."""
    database = server.address.database
    found = server.rows(f"SELECT table, groupArray(name) FROM system.columns WHERE database = '{database}' GROUP BY 1")
    return {table: set(names) for table, names in found}


def create(server: Server) -> None:
    """Add what is missing, and take nothing away: machines on other releases share the tables."""
    database = server.address.database
    engines = server.rows(f"SELECT engine FROM system.databases WHERE name = '{database}'")
    if not engines:
        server.execute(f'CREATE DATABASE IF NOT EXISTS "{database}"')
    engine = "ReplicatedReplacingMergeTree" if engines == [["Replicated"]] else "ReplacingMergeTree"
    found = existing(server)
    for tag in schema.TYPES:
        name = table_name(tag)
        missing = [f'"{each.name}" {each.kind}' for each in columns(tag) if each.name not in found.get(name, ())]
        if name not in found:
            server.execute(
                f"CREATE TABLE IF NOT EXISTS {server.table(name)}"
                f" ({', '.join(missing)}, {_ARRIVAL} UInt64 DEFAULT {_NOW})"
                f" ENGINE = {engine}({_ARRIVAL}) ORDER BY ({', '.join(_KEY)})"
            )
        elif missing:
            additions = ", ".join(f"ADD COLUMN IF NOT EXISTS {column}" for column in missing)
            server.execute(f"ALTER TABLE {server.table(name)} {additions}")
    if SHIPMENTS not in found:
        server.execute(
            f"CREATE TABLE IF NOT EXISTS {server.table(SHIPMENTS)} (source String, position UInt64)"
            f" ENGINE = {engine}(position) ORDER BY source"
        )


def latest_arrival(server: Server) -> int:
    """A reading covers the rows that have arrived by this."""
    [[now]] = server.rows(f"SELECT {_NOW}")
    return int(now)


def periods(server: Server, tags: Collection[str], arrived: int) -> list[Period]:
    """They double in length with their age and seldom move, so new events change only a short one."""
    hour = "toUInt32(least(greatest(started_at / 3600, 0), 4e9))"
    age = f"floor(log2(2 * bitXor({hour}, {int(time.time() // 3600)}) + 1))"
    states = " UNION ALL ".join(
        f"SELECT '{tag}', min(started_at), max(started_at), count(), min({_ARRIVAL})"
        f" FROM {server.table(table_name(tag))} WHERE {_ARRIVAL} >= {arrived} GROUP BY {age}"
        for tag in tags
    )
    return [
        Period(f"{tag}-{floor(first_s)}-{rows}-{newest}", tag, floor(first_s), floor(last_s) + 1)
        for tag, first_s, last_s, rows, newest in sorted(server.rows(states))
    ]


def select(server: Server, tag: str, present: Collection[str], arrived: int) -> str:
    """A table's events, in the shape of `schema.columns`."""
    table = server.table(table_name(tag))
    return f"SELECT {_fields(tag, present)} FROM {table} AS t FINAL WHERE t.{_ARRIVAL} >= {arrived}"


def select_nothing(tag: str) -> str:
    return f"SELECT {_fields(tag, ())} WHERE false"


def absent_records() -> dict[str, str]:
    """What stands for NULL in each column that holds a record."""
    fields = (field for kind in schema.TYPES.values() for field in schema.fields(kind))
    return {field.name: _read(field, ()) for field in fields if isinstance(field.kind, inspect.StructType)}


def _fields(tag: str, present: Collection[str]) -> str:
    return ", ".join(f'{_read(field, present)} AS "{field.name}"' for field in schema.fields(schema.TYPES[tag]))


def _read(field: schema.Field, present: Collection[str]) -> str:
    def column(name: str, otherwise: str = "NULL") -> str:
        return f't."{name}"' if name in present else otherwise

    name, kind = field.name, _type(field.kind, _READ)
    if isinstance(field.kind, inspect.StructType):
        parts = [column(f"{name}_{part.name}") for part in schema.fields(field.kind.cls)]
        return f"CAST(tuple({', '.join(parts)}, {column(f'has_{name}', 'false')}), '{kind[:-1]}, {PRESENT} Bool)')"
    if name not in present:
        return f"defaultValueOfTypeName('{kind}')"
    if field.record:
        return f"JSONExtract(coalesce({column(name)}, '[]'), '{kind}')"
    return column(name) if name in _KEY or kind == _type(field.kind, _STORED) else f"CAST({column(name)}, '{kind}')"


def _type(kind: inspect.Type, scalars: dict[str, str]) -> str:
    match kind := schema.bare(kind):
        case inspect.StructType():
            return "Tuple({})".format(", ".join(f'"{part.name}" {_type(part.type, scalars)}' for part in kind.fields))
        case inspect.CollectionType():
            return f"Array({_type(kind.item_type, scalars)})"
        case _:
            return f"Nullable({scalars.get(schema.sql_type(kind), 'String')})"
