"""The views, over what was shipped.

A DuckDB with no rows in it keeps step: it checks each query, knows its columns, and gives the answer its types.
ClickHouse does the work. A view goes into each query that names it, and a kept one becomes a temporary table.
"""

import re
from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from sqlglot import exp

from turnmeter.errors import TurnmeterError
from turnmeter.store import schema
from turnmeter.store.clickhouse import tables, translation
from turnmeter.store.clickhouse.address import Address
from turnmeter.store.clickhouse.server import Server, session
from turnmeter.store.engine import Engine, Result, file_list

# Half of a report's queries read only these. They are short, so they are downloaded once and asked here.
_SUMMARIES = {"call_groups", "cache_groups"}
_DESCRIBES = re.compile(r"\s*(desc|describe|show)\s[^;]*[;\s]*", re.IGNORECASE)


@dataclass
class ClickHouseViews:
    """Does for ClickHouse what `LocalViews` does for the data directory."""

    engine: Engine
    server: Server
    shipped: dict[str, str | None]
    _columns: ChainMap[str, translation.Columns] = field(default_factory=ChainMap)
    _selects: ChainMap[str, tuple[str, bool]] = field(default_factory=ChainMap)
    _relations: ChainMap[str, str] = field(default_factory=ChainMap)
    _downloaded: set[str] = field(default_factory=set, init=False)

    def has(self, tag: str) -> bool:
        return self.shipped[tag] is not None

    def stored(self, tag: str) -> str:
        self.engine.execute(f"CREATE OR REPLACE TABLE main.shipped_{tag} AS {schema.select_nothing(tag)}")
        self._columns[f"shipped_{tag}"] = tuple(schema.columns(tag).items())
        self._relations[f"shipped_{tag}"] = f"({self.shipped[tag] or tables.select_nothing(tag)})"
        return schema.completed(tag, f"shipped_{tag}")

    def define(self, name: str, select: str, kept: bool) -> None:
        self.engine.execute(f"CREATE TABLE {name} AS SELECT * FROM ({select}) LIMIT 0")
        self._columns[name], self._selects[name] = self._describe(name), (select, kept)

    def fetch(self, sql: str, limit: int | None = None) -> Result:
        named = set() if _DESCRIBES.fullmatch(sql) else set(translation.mentions(sql, self._columns))
        if not named <= _SUMMARIES:
            return self.engine.fetch(self.local(sql, limit), limit)
        for name in named - self._downloaded:
            self.engine.execute(f"INSERT INTO {name} {self.local(f'SELECT * FROM {name}')}")
            self._downloaded.add(name)
        return self.engine.fetch(sql, limit)

    def local(self, select: str, limit: int | None = None) -> str:
        """Run the query there, and give one that reads its answer here."""
        translated = translation.translate(select, self._columns, self._relation, fetched=True)
        wanted, answer = self._describe(select), self.engine.scratch / "answer.parquet"
        self.server.download(translated if limit is None else f"SELECT * FROM ({translated}) LIMIT {limit}", answer)
        file = f"read_parquet({file_list([answer])}, hive_partitioning = false)"
        pairs = zip(self._describe(f"FROM {file}"), wanted, strict=True)
        cells = (_typed(f"#{number}", sent, *column) for number, ((_, sent), column) in enumerate(pairs, 1))
        return f"SELECT {', '.join(cells)} FROM {file}"

    def _relation(self, name: str) -> str:
        if name not in self._relations:
            select, kept = self._selects[name]
            relation = f"({translation.translate(select, self._columns, self._relation, fetched=False)})"
            self._relations[name] = self.server.keep(name, relation) if kept else relation
        return self._relations[name]

    def _describe(self, query: str) -> translation.Columns:
        return tuple((column, kind) for column, kind, *_ in self.engine.execute(f"DESCRIBE {query}"))

    def afresh(self) -> "ClickHouseViews":
        inherited = self._columns.new_child(), self._selects.new_child(), self._relations.new_child()
        return ClickHouseViews(self.engine, self.server, self.shipped, *inherited)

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
        # Each answer overwrites the last, so nothing of a file may be remembered.
        engine.execute("SET parquet_metadata_cache = false; SET enable_external_file_cache = false")
        engine.execute("SET TimeZone = 'UTC'")
        yield ClickHouseViews(engine, server, tables.selects(server, found))


def _typed(cell: str, sent: str, name: str, wanted: str) -> str:
    value = f"CAST(CAST({cell} AS JSON) AS {wanted})" if wanted.startswith("MAP") else f"CAST({cell} AS {wanted})"
    if (sent, wanted) == ("DOUBLE", "BIGINT"):  # the largest counts round up to one that does not fit
        value = f"CASE WHEN {cell} >= {2**63} THEN {2**63 - 1} ELSE {value} END"
    if tables.PRESENT in sent:
        value = f"CASE WHEN struct_extract({cell}, '{tables.PRESENT}') THEN {value} END"
    return f"{value} AS {exp.to_identifier(name, quoted=True).sql('duckdb')}"
