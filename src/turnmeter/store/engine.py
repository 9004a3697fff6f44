"""An in-memory DuckDB that stays offline and within a fixed memory."""

import json
import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from glob import escape
from pathlib import Path
from typing import Any, NamedTuple

import duckdb

from turnmeter.report import Row
from turnmeter.store.scratch import scratch_directory
from turnmeter.store.sql import literal

PARQUET = "FORMAT parquet, COMPRESSION zstd, PARQUET_VERSION v2, WRITE_BLOOM_FILTER false, USE_TMP_FILE false"


class Result(NamedTuple):
    columns: list[str]
    rows: list[Row]


class Engine:
    """Each thread has a connection of its own to the one database."""

    def __init__(self, database: duckdb.DuckDBPyConnection, scratch: Path) -> None:
        self.scratch = scratch  # private, and outside the data directory, which may be read-only
        self._database = database
        self._thread = threading.local()

    @property
    def connection(self) -> duckdb.DuckDBPyConnection:
        if not hasattr(self._thread, "connection"):
            self._thread.connection, self._thread.schemas = self._database.cursor(), ()
            self._thread.connection.execute("SET enable_progress_bar = false")
        connection: duckdb.DuckDBPyConnection = self._thread.connection
        return connection

    def look_in(self, *schemas: str) -> None:
        """Names are looked up in these, in order, and new ones go in the first."""
        connection = self.connection
        if schemas != self._thread.schemas:
            connection.execute(f"SET search_path = '{','.join(schemas)}'")
            self._thread.schemas = schemas

    def keep_row_order(self, keep: bool) -> None:
        """To keep it within our memory, DuckDB fills a wide table on one core. `ORDER BY` holds either way."""
        self.execute(f"SET preserve_insertion_order = {keep}")

    def execute(self, sql: str) -> list[tuple[Any, ...]]:
        return self.connection.execute(sql).fetchall()

    def tables_in(self, sql: str) -> set[str]:
        """The names that a query reads from. In other statements, or where a string may hold one, every word."""
        [(tree,)] = self.execute(f"SELECT json_serialize_sql({literal(sql)})")
        if not tree.startswith('{"error":false') or '"function_name":"query' in tree:
            return set(re.findall(r"\w+", sql.lower()))
        if '"cte_map":{"map":[{' in tree:
            with suppress(RecursionError):
                return set(_tables(json.loads(tree), frozenset()))
        return set(re.findall(r'"table_name":"(\w+)"', tree.lower()))

    def fetch(self, sql: str, limit: int | None = None) -> Result:
        """Times come back in UTC."""
        cursor = self.connection.execute(sql)
        described = cursor.description or []
        names, kinds = _distinct([column[0] for column in described]), [str(column[1]) for column in described]
        if any("WITH TIME ZONE" in kind for kind in kinds):  # DuckDB would need pytz to hand these over
            casts = (f"CAST(#{n} AS {kind.replace(' WITH TIME ZONE', '')})" for n, kind in enumerate(kinds, 1))
            cursor = self.connection.execute(f"SELECT {', '.join(casts)} FROM query({literal(sql)})")
        found = cursor.fetchall() if limit is None else cursor.fetchmany(limit)
        rows = [dict(zip(names, values, strict=True)) for values in found]
        for name in (name for name, kind in zip(names, kinds, strict=True) if kind.startswith("TIMESTAMP")):
            for row in rows:
                if isinstance(row[name], datetime):
                    row[name] = row[name].replace(tzinfo=UTC)
        return Result(names, rows)


@contextmanager
def connect() -> Iterator[Engine]:
    with scratch_directory() as scratch:
        config: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "memory_limit": "1500MB",
            "python_enable_replacements": False,
            "temp_directory": str(scratch / "spill"),
        }
        with duckdb.connect(config=config) as connection:
            connection.execute("SET GLOBAL parquet_metadata_cache = true")
            yield Engine(connection, scratch)


def file_list(paths: list[Path]) -> str:
    return f"[{', '.join(literal(escape(str(path))) for path in paths)}]"


def parquet(paths: list[Path], by_name: bool = False) -> str:
    """Files as a relation. If their columns may differ, they are matched by name."""
    return f"read_parquet({file_list(paths)}, union_by_name = {by_name}, hive_partitioning = false)"


def is_whole(path: Path) -> bool:
    """Whether this is a Parquet file that was written to its end."""
    with suppress(OSError), path.open("rb") as file:
        file.seek(-4, os.SEEK_END)
        return file.read() == b"PAR1"
    return False


def _tables(node: Any, hidden: frozenset[str]) -> Iterator[str]:
    """A name from WITH hides a view of that name, but not in its own query."""
    if isinstance(node, dict):
        for named in node.pop("cte_map", {}).get("map", ()):
            yield from _tables(named["value"], hidden)
            hidden |= {named["key"].lower()}
        if "table_name" in node and (node.get("schema_name") or node["table_name"].lower() not in hidden):
            yield node["table_name"].lower()
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        if isinstance(child, dict | list):
            yield from _tables(child, hidden)


def _distinct(names: list[str]) -> list[str]:
    return [f"{name}_{names[:n].count(name)}" if name in names[:n] else name for n, name in enumerate(names)]
