"""The recorded data at one moment, as SQL."""

import re
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path
from string import Template
from typing import Protocol

import duckdb

from turnmeter.errors import TurnmeterError
from turnmeter.report import Row
from turnmeter.segments import data_directory
from turnmeter.store import local, pricing, schema
from turnmeter.store.engine import Engine, Result, connect
from turnmeter.store.filter import LATEST_RUN, Filter, Grouping
from turnmeter.store.sql import Value, bind, literal
from turnmeter.store.views import VIEWS

_STORED = {f"stored_{tag}": tag for tag in schema.TYPES}
_FILTERED = {f"{tag}_events": tag for tag in schema.TYPES}
_SEEN_TWICE = ("call", "tool_run", "breach")  # by the hooks and the proxy, or by two instrumentors
_OF_NO_RUN = ("served", "round_trip")  # a tool server's lines and probes are no run of the program
_RELATIONS = {*VIEWS, *_STORED, *_FILTERED, "rates"}
_READ_FROM = re.compile(r"'[^']*'|\b(?:FROM|JOIN)\s+(\w+)", re.IGNORECASE)  # strings are passed over


class Views(Protocol):
    """Where the events are, and the engine that defines views over them. All SQL here is DuckDB's."""

    @property
    def place(self) -> str:
        """Its name, for a message."""

    def has(self, tag: str) -> bool: ...

    def stored(self, tag: str) -> str:
        """A query for every event of a type."""

    def define(self, name: str, select: str, kept: bool) -> None: ...

    def fetch(self, sql: str, limit: int | None = None) -> Result: ...

    def local(self, select: str) -> str:
        """A query that gives the same rows in this process's DuckDB, until the next is made."""

    def afresh(self) -> "Views":
        """The same events, for views to be defined anew."""


class Store:
    """Runs SQL over the views. Each is defined when a query first names it, so a query pays only for what it reads."""

    def __init__(self, engine: Engine, views: Views, schema_name: str = "main") -> None:
        self.root = views.place
        self._engine = engine
        self._views = views
        self._schema_name = schema_name
        self._defined: set[str] = set()
        self._period: str | None = None
        self.filter = Filter()
        self.grouping = Grouping()

    @classmethod
    @contextmanager
    def open(
        cls,
        filter: Filter | None = None,
        grouping: Grouping | None = None,
        root: Path | None = None,
        clickhouse: str | None = None,
        compact: bool = True,
    ) -> Iterator["Store"]:
        """Read the directory, compacting what can be, or else ClickHouse at a URL. Later writes are not seen."""
        with explained(), connect() as engine, _open_views(engine, root, clickhouse, compact) as views:
            yield cls(engine, views).where(filter or Filter(), grouping)

    def where(self, filter: Filter, grouping: Grouping | None = None) -> "Store":
        """The same moment under another filter, in place of this one's."""
        if filter.run == LATEST_RUN:
            filter = replace(filter, run=self._latest_run())
        [(count,)] = self._engine.execute("SELECT count(*) FROM duckdb_schemas()")
        store = Store(self._engine, self._views.afresh(), f"reading_{count}")
        self._engine.execute(f"CREATE SCHEMA {store._schema_name}")
        store.filter, store.grouping = filter, grouping or self.grouping
        return store

    def query(self, sql: str, params: Mapping[str, Value] | None = None) -> list[Row]:
        """The rows of a query, with each parameter in place of its `$name`."""
        self._prepare(_READ_FROM.findall(sql))
        return self._views.fetch(sql if params is None else bind(sql, params)).rows

    def user_query(self, sql: str, limit: int | None = None) -> Result:
        """Anything that a person types, which may name a view in any way, or ask what views there are."""
        named = _RELATIONS.intersection(re.findall(r"\w+", sql.lower()))
        self._prepare(sorted(named) or ["calls", "turns", "tool_runs"])
        self._engine.execute("SET TimeZone = 'UTC'")
        return self._views.fetch(sql, limit)

    def copy(self, select: str, cells: str, order: str, path: Path, options: str) -> int:
        """Write a query's rows to a file, and count them. `cells` and `order` may use all of DuckDB, on a row `s`."""
        self._prepare(_READ_FROM.findall(select))
        rows = f"SELECT {cells} FROM ({self._views.local(select)}) AS s {order}"
        [(count,)] = self._engine.execute(f"COPY ({rows}) TO {literal(str(path))} ({options})")
        return int(count)

    def has(self, tag: str) -> bool:
        """Whether any event of this type is stored, whatever the filter. It costs nothing to ask."""
        return self._views.has(tag)

    def is_empty(self) -> bool:
        """Whether no event passes the filter. A gap or a catalog has no agent, model or label to be filtered by."""
        narrowed = self.filter.agent or self.filter.model or self.filter.labels or self.filter.turn
        tags = [tag for tag in schema.TYPES if self.has(tag) and (not narrowed or "turn_id" in schema.columns(tag))]
        return not any(self.query(f"SELECT 1 AS found FROM {tag}_events LIMIT 1") for tag in tags)

    def _latest_run(self) -> str:
        tags = [tag for tag in schema.TYPES if self.has(tag) and tag not in _OF_NO_RUN] or _OF_NO_RUN
        newest = " UNION ALL ".join(f"SELECT run_id, started_s FROM stored_{tag}" for tag in tags)
        [row] = self.query(f"SELECT arg_max(run_id, started_s) AS run_id FROM ({newest}) AS events")
        return row["run_id"] or ""

    def _prepare(self, names: list[str]) -> None:
        self._engine.execute(f"USE {self._schema_name}")
        for name in names:
            if name in _RELATIONS and name not in self._defined:
                self._define(name)

    def _define(self, name: str) -> None:
        select = self._select(name)
        self._prepare(_READ_FROM.findall(select))
        self._views.define(name, select, kept=name == "rates" or (name in VIEWS and VIEWS[name].kept))
        self._defined.add(name)

    def _select(self, name: str) -> str:
        if tag := _STORED.get(name):
            return self._views.stored(tag)
        if tag := _FILTERED.get(name):
            once = "ANTI JOIN surplus_events AS s ON s.event_id = e.event_id" if tag in _SEEN_TWICE else ""
            return f"SELECT e.* FROM stored_{tag} AS e {once} WHERE {self.filter.predicate(schema.columns(tag))}"
        if name == "rates":
            return pricing.select_rates(self.query("SELECT * FROM billed_models"))
        template = Template(re.sub(r"--.*", "", VIEWS[name].path.read_text()))
        return template.substitute({key: self._fragment(key) for key in template.get_identifiers()})

    def _fragment(self, key: str) -> str:
        match key:
            case "selected":
                return self.filter.predicate(schema.columns("call"))
            case "in_selected_turns":
                return "root_turn_id IN (SELECT root_turn_id FROM selected_roots)" if self.filter else "true"
            case "in_period":
                return self._in_period() if self.filter else "true"
            case "group_key":
                return self.grouping.expression
            case _:
                return {"join_rates": pricing.JOIN_RATES, "cost": pricing.COST}[key]

    def _in_period(self) -> str:
        if self._period is None:
            [row] = self.query("SELECT * FROM selected_period")
            self._period = f"started_s BETWEEN {literal(row['earliest_s'])} AND {literal(row['latest_s'])}"
        return self._period


@contextmanager
def explained() -> Iterator[None]:
    """A bad query, a damaged file or a forbidden directory is the user's to put right, and no crash."""
    try:
        yield
    except BrokenPipeError:
        raise
    except (duckdb.Error, OSError) as error:
        raise TurnmeterError(str(error)) from error


def _open_views(
    engine: Engine, root: Path | None, clickhouse: str | None, compact: bool
) -> AbstractContextManager[Views]:
    if clickhouse is None:
        return local.open_views(root or data_directory(), engine, compact)
    from turnmeter.store.clickhouse.reading import open_views

    return open_views(clickhouse, engine)


def place_name(root: Path, clickhouse: str | None) -> str:
    """Where readings come from, with no password."""
    if clickhouse is None:
        return str(root)
    from turnmeter.store.clickhouse.address import Address

    return Address.parse(clickhouse).name
