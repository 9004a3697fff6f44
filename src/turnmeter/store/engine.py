"""An in-memory DuckDB that stays offline and within a fixed memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from glob import escape
from pathlib import Path
from typing import Any, NamedTuple

import duckdb

from turnmeter.report import Row
from turnmeter.store.scratch import scratch_directory
from turnmeter.store.sql import literal


class Result(NamedTuple):
    columns: list[str]
    rows: list[Row]


@dataclass
class Engine:
    connection: duckdb.DuckDBPyConnection
    scratch: Path  # private, and outside the data directory, which may be read-only
    _schemas: tuple[str, ...] = ()

    def look_in(self, *schemas: str) -> None:
        """Names are looked up in these, in order, and new ones go in the first."""
        if schemas != self._schemas:
            self.execute(f"SET search_path = '{','.join(schemas)}'")
            self._schemas = schemas

    def execute(self, sql: str) -> list[tuple[Any, ...]]:
        return self.connection.execute(sql).fetchall()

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
            connection.execute("SET enable_progress_bar = false; SET parquet_metadata_cache = true")
            yield Engine(connection, scratch)


def file_list(paths: list[Path]) -> str:
    return f"[{', '.join(literal(escape(str(path))) for path in paths)}]"


def _distinct(names: list[str]) -> list[str]:
    return [f"{name}_{names[:n].count(name)}" if name in names[:n] else name for n, name in enumerate(names)]
