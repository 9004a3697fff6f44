"""The record as it was shipped, and a scope whose queries run on the server.

A DuckDB with no rows in it keeps step: it checks each query, knows its columns, and gives the answer its types. A view
goes into each query that names it, and a table becomes a temporary one. Roll-ups are fetched, so queries on them never
come here. Any other query that the server cannot answer is run in DuckDB, on a copy of what it reads.
"""

import logging
import re
from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

from turnmeter.errors import TurnmeterError
from turnmeter.store import schema
from turnmeter.store.clickhouse import tables
from turnmeter.store.clickhouse.address import Address
from turnmeter.store.clickhouse.server import Server, session
from turnmeter.store.clickhouse.templates import Columns, translate
from turnmeter.store.engine import Engine, Result, parquet
from turnmeter.store.record import Source
from turnmeter.store.scope import Scope

# What makes ClickHouse treat NULL as standard SQL does, and lets in a query with its views spelt out.
_SETTINGS = {
    "cast_keep_nullable": 1,
    "join_use_nulls": 1,
    "max_ast_elements": 10**6,
    "max_expanded_ast_elements": 10**7,
    "max_query_size": 2**24,
}
_DESCRIBES = re.compile(r"\s*(desc|describe|show)\s[^;]*[;\s]*", re.IGNORECASE)

_log = logging.getLogger("turnmeter")


@dataclass
class _Remote:
    scope: "ServerScope"
    columns: Columns
    select: str
    materialised: bool
    relation: str | None = None  # what stands for it after FROM, once it has been used
    copied: bool = False


class ServerScope(Scope):
    server: Server
    translations: dict[str, str]
    is_parallel = False  # a session takes one query at a time

    def __init__(self, engine: Engine, parent: Self | None = None) -> None:
        super().__init__(engine, parent)
        self._names: ChainMap[str, _Remote] = parent._names.new_child() if parent else ChainMap()
        self._local: set[str] = set()
        if parent:
            self.server, self.translations = parent.server, parent.translations

    def define(self, name: str, select: str, materialised: bool = False) -> None:
        if self._reads_local(select):
            self.define_local(name, select, materialised)
        else:
            super().define_local(name, f"SELECT * FROM ({select}) LIMIT 0", materialised=True)
            self._names[name] = _Remote(self, self._describe(name), select, materialised)

    def define_local(self, name: str, select: str, materialised: bool = False) -> None:
        super().define_local(name, select, materialised)
        self._local.add(name)

    def define_shipped(self, name: str, shape: str, select: str) -> None:
        """`select` is in ClickHouse's own SQL, and has the columns of `shape`."""
        self.define(name, shape)
        self._names[name].relation = f"({select})"

    def fetch(self, sql: str, limit: int | None = None) -> Result:
        return self.engine.fetch(super().local(sql) if _DESCRIBES.fullmatch(sql) else self.local(sql, limit), limit)

    def local(self, select: str, limit: int | None = None) -> str:
        if self._reads_local(super().local(select)) or not (named := self._remote_names(select)):
            return select
        try:
            return self._fetched(select, limit)
        except TurnmeterError as error:
            self._copy(named)
            _log.warning("ClickHouse could not run a query, so its input was fetched and it ran here. %s", error)
            return select

    def drop(self) -> None:
        self.server.release([remote.relation for remote in self._names.maps[0].values()])
        super().drop()

    def _fetched(self, select: str, limit: int | None = None) -> str:
        """Run the query there, and give one that reads its answer here."""
        super().local(select)
        translated = self._translated(select, fetched=True)
        wanted, answer = self._describe(select), self.engine.scratch / "answer.parquet"
        if any("INTERVAL" in kind for _, kind in wanted):
            raise TurnmeterError("It gives the difference of two times as a number.")
        self.server.download(translated if limit is None else f"SELECT * FROM ({translated}) LIMIT {limit}", answer)
        pairs = zip(self._describe(f"FROM {parquet([answer])}"), wanted, strict=True)
        cells = (_typed(f"#{number}", sent, *column) for number, ((_, sent), column) in enumerate(pairs, 1))
        return f"SELECT {', '.join(cells)} FROM {parquet([answer])}"

    def _remote_names(self, select: str) -> set[str]:
        return self.engine.tables_in(select) & self._names.keys()

    def _reads_local(self, select: str) -> bool:
        """If it does, the rest of what it reads is fetched too."""
        if found := bool(self._local and self.engine.tables_in(select) & self._local):
            self._copy(self._remote_names(select))
        return found

    def _copy(self, names: set[str]) -> None:
        for name in names:
            if not (remote := self._names[name]).copied:
                self.engine.execute(f"INSERT INTO {name} {self._fetched(f'SELECT * FROM {name}')}")
                remote.copied = True

    def _translated(self, select: str, fetched: bool) -> str:
        columns = {name: remote.columns for name, remote in self._names.items()}
        return translate(select, columns, self._relation, fetched, self.translations)

    def _relation(self, name: str) -> str:
        if (remote := self._names[name]).relation is None:
            relation = f"({remote.scope._translated(remote.select, fetched=False)})"
            remote.relation = self.server.keep(name, relation) if remote.materialised else relation
        return remote.relation

    def _describe(self, query: str) -> Columns:
        return tuple((column, kind) for column, kind, *_ in self.engine.execute(f"DESCRIBE {query}"))


class ShippedRecord:
    """The events that had arrived when it was made."""

    is_remote = True

    def __init__(self, engine: Engine, server: Server, translations: dict[str, str]) -> None:
        found = tables.existing(server)
        self._columns = {tag: found[name] for tag in schema.TYPES if (name := tables.table_name(tag)) in found}
        if not self._columns:
            raise TurnmeterError(
                f"Nothing has been shipped to {server.address.name}. Send data with: turnmeter ship URL"
            )
        self.place, self.scope = server.address.name, ServerScope(engine)
        self.scope.server, self.scope.translations = server, translations
        self._arrived = tables.latest_arrival(server)
        self._periods = {each.version: each for each in tables.periods(server, self._columns, self._arrived)}
        self.sources = [Source(each.version, each.tag, f"recorded_{each.tag}") for each in self._periods.values()]
        self._defined: set[str] = set()

    def select(self, tag: str, sources: Sequence[Source]) -> str:
        if tag not in self._defined:
            self.scope.define_shipped(f"shipped_{tag}", schema.select_nothing(tag), self._shipped(tag))
            self.scope.define(f"recorded_{tag}", schema.completed(tag, f"shipped_{tag}"))
            self._defined.add(tag)
        periods = [self._periods[source.version] for source in sources]
        from_s, to_s = min((p.from_s for p in periods), default=0), max((p.to_s for p in periods), default=0)
        return f"SELECT * FROM recorded_{tag} WHERE started_s >= {from_s} AND started_s < {to_s}"

    def _shipped(self, tag: str) -> str:
        if not any(source.tag == tag for source in self.sources):
            return tables.select_nothing(tag)
        return tables.select(self.scope.server, tag, self._columns[tag], self._arrived)


@contextmanager
def open_server(url: str, engine: Engine) -> Iterator[Server]:
    with session(Address.parse(url), _SETTINGS) as server:
        # Each answer overwrites the last, so nothing of a file may be remembered.
        engine.execute("SET GLOBAL parquet_metadata_cache = false; SET enable_external_file_cache = false")
        engine.execute("SET TimeZone = 'UTC'")
        yield server


def _typed(cell: str, sent: str, name: str, wanted: str) -> str:
    value = f"CAST(CAST({cell} AS JSON) AS {wanted})" if wanted.startswith("MAP") else f"CAST({cell} AS {wanted})"
    if (sent, wanted) == ("DOUBLE", "BIGINT"):  # the largest counts round up to one that does not fit
        value = f"CASE WHEN {cell} >= {2**63} THEN {2**63 - 1} ELSE {value} END"
    if tables.PRESENT in sent:
        value = f"CASE WHEN struct_extract({cell}, '{tables.PRESENT}') THEN {value} END"
    quoted = name.replace('"', '""')
    return f'{value} AS "{quoted}"'
