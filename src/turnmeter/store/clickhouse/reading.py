"""The views, over what was shipped.

A DuckDB with no rows in it keeps step: it checks each query, knows its columns, and gives the answer its types.
ClickHouse does the work. A view goes into each query that names it, and a kept one becomes a temporary table.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import ClassVar

from sqlglot import exp
from sqlglot.errors import SqlglotError

from turnmeter.errors import TurnmeterError
from turnmeter.store import schema
from turnmeter.store.clickhouse import tables, translation
from turnmeter.store.clickhouse.address import Address
from turnmeter.store.clickhouse.server import Server, session
from turnmeter.store.engine import Engine, Result, file_list


@dataclass
class ClickHouseViews:
    """Does for ClickHouse what `LocalViews` does for the data directory."""

    _numbers: ClassVar[Iterator[int]] = count()

    engine: Engine
    server: Server
    shipped: dict[str, str | None]
    _columns: dict[str, dict[str, str]] = field(default_factory=dict, init=False)
    _selects: dict[str, tuple[str, bool]] = field(default_factory=dict, init=False)
    _relations: dict[str, str] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        for tag, select in self.shipped.items():
            self._columns[f"shipped_{tag}"] = schema.columns(tag)
            self._relations[f"shipped_{tag}"] = f"({select or tables.select_nothing(tag)})"

    def has(self, tag: str) -> bool:
        return self.shipped[tag] is not None

    def stored(self, tag: str) -> str:
        self.engine.execute(f"CREATE OR REPLACE TABLE shipped_{tag} AS {schema.select_nothing(tag)}")
        return schema.completed(tag, f"shipped_{tag}")

    def define(self, name: str, select: str, kept: bool) -> None:
        self.engine.execute(f"CREATE TABLE {name} AS SELECT * FROM ({select}) LIMIT 0")
        self._columns[name], self._selects[name] = self._describe(name), (select, kept)

    def fetch(self, sql: str, limit: int | None = None) -> Result:
        with _translating():
            statements = translation.parse(sql)
        named = {table.name.lower() for statement in statements for table in statement.find_all(exp.Table)}
        if len(statements) <= 1 and (not named & self._columns.keys() or isinstance(statements[0], exp.Describe)):
            return self.engine.fetch(sql, limit)
        if len(statements) > 1 or not isinstance(statements[0], exp.Query):
            raise TurnmeterError("On ClickHouse, a query is one SELECT or DESCRIBE.")
        return self.engine.fetch(self._download(sql, statements[0], limit), limit)

    def local(self, select: str) -> str:
        return self._download(select, translation.parse(select)[0])

    def _download(self, sql: str, query: exp.Expr, limit: int | None = None) -> str:
        """Run the query there, and give one that reads its answer here."""
        described = self.engine.execute(f"DESCRIBE {sql}")
        for null in [cell.unalias() for cell in query.expressions if isinstance(cell.unalias(), exp.Null)]:
            null.replace(exp.cast("NULL", "text"))  # Parquet has no column without a type
        translated, answer = self._translate(query), self.engine.scratch / "answer.parquet"
        self.server.download(translated if limit is None else f"SELECT * FROM ({translated}) LIMIT {limit}", answer)
        file = f"read_parquet({file_list([answer])}, hive_partitioning = false)"
        self.engine.execute("SET parquet_metadata_cache = false; SET enable_external_file_cache = false")
        cells = (
            '{} AS "{}"'.format(_typed(f"#{number}", sent[1], wanted[1]), wanted[0].replace('"', '""'))
            for number, (sent, wanted) in enumerate(
                zip(self.engine.execute(f"DESCRIBE FROM {file}"), described, strict=True), 1
            )
        )
        return f"SELECT {', '.join(cells)} FROM {file}"

    def _translate(self, query: exp.Expr) -> str:
        with _translating():
            return translation.translate(query, self._columns, self._relation)

    def _relation(self, name: str) -> str:
        if name not in self._relations:
            select, kept = self._selects[name]
            relation = f"({self._translate(translation.parse(select)[0])})"
            if kept:
                table = f"{name}_{next(self._numbers)}"
                self.server.execute(f"CREATE TEMPORARY TABLE {table} ENGINE = Memory AS SELECT * FROM {relation}")
            self._relations[name] = table if kept else relation
        return self._relations[name]

    def _describe(self, name: str) -> dict[str, str]:
        return {column: kind for column, kind, *_ in self.engine.execute(f"DESCRIBE {name}")}

    def afresh(self) -> "ClickHouseViews":
        return ClickHouseViews(self.engine, self.server, self.shipped)

    @property
    def place(self) -> str:
        return self.server.address.name


@contextmanager
def open_views(url: str, engine: Engine) -> Iterator[ClickHouseViews]:
    address = Address.parse(url)
    with session(address, translation.SETTINGS) as server:
        found = tables.existing(server)
        if not found.keys() & set(map(tables.table_name, schema.TYPES)):
            raise TurnmeterError(f"Nothing has been shipped to {address.name}. Send data with: turnmeter ship URL")
        engine.execute("SET TimeZone = 'UTC'")
        yield ClickHouseViews(engine, server, tables.selects(server, found))


def _typed(cell: str, sent: str, wanted: str) -> str:
    if wanted.startswith("MAP"):
        cell = f"CAST({cell} AS JSON)"
    value = f"CAST({cell} AS {wanted})"
    return f"CASE WHEN struct_extract({cell}, '{tables.PRESENT}') THEN {value} END" if tables.PRESENT in sent else value


@contextmanager
def _translating() -> Iterator[None]:
    try:
        yield
    except SqlglotError as error:
        raise TurnmeterError(f"This query cannot be put into ClickHouse's SQL: {error}") from None
