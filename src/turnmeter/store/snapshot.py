"""The recorded data at one moment, as SQL."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path
from string import Template
from typing import Protocol

import duckdb

from turnmeter.billing import sql as billing
from turnmeter.errors import TurnmeterError
from turnmeter.report import Row
from turnmeter.segments import data_directory
from turnmeter.store import local, schema
from turnmeter.store.engine import Engine, Result, connect
from turnmeter.store.filter import LATEST_RUN, Filter, Grouping
from turnmeter.store.relations import FILTERED, RELATIONS, STORED, fragments_under, read_by
from turnmeter.store.sql import Value, bind, literal
from turnmeter.store.views import VIEWS, branches

FEW_CALLS = 20_000  # so many are priced once, and kept in memory

_SEEN_TWICE = ("call", "turn", "tool_run", "breach")  # by the hooks and the proxy, or by two instrumentors
_OF_NO_RUN = ("served", "round_trip")  # a tool server's lines and probes are no run of the program
_OF_A_READING = {"selected", "in_selected_turns", "group_key"}
_EXCERPTED = {"call": "amended_calls"} | {
    tag: f"{tag}_events" for tag in ("turn", "tool_run", "rejection", "breach", "voice_latency")
}
_numbers = count()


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
        """The same events and views, for more to be defined apart from these."""


class Store:
    """Runs SQL over the views. Each is defined when a query first names it, so a query pays only for what it reads."""

    def __init__(self, engine: Engine, views: Views, shared: "Store | None" = None) -> None:
        """`shared` is the store that holds the views which no filter changes, for all readings of this moment."""
        self.root = views.place
        self.filter = Filter()
        self.grouping = Grouping()
        self._engine = engine
        self._views = views
        self._shared = shared or self
        self._schema = f"reading_{next(_numbers)}"
        self._defined: set[str] = set()
        self._answers: dict[str, list[Row]] = {}
        self._readings: dict[str, Store] = {}
        engine.execute(f"CREATE SCHEMA {self._schema}")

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
        grouping, readings = grouping or self.grouping, self._shared._readings
        if (key := repr((filter, grouping))) not in readings:
            store = readings[key] = Store(self._engine, self._shared._views.afresh(), self._shared)
            store.filter, store.grouping = filter, grouping
        return readings[key]

    def excerpt(self, root_turn_ids: Collection[str]) -> "Store":
        """These turns alone, without their hops and deliveries, copied into memory to be asked many questions."""
        whole, copies = self.where(Filter()), {}
        for tag in filter(self.has, _EXCERPTED):
            rows = f"{_EXCERPTED[tag]} WHERE root_turn_id IN {literal(tuple(root_turn_ids))}"
            if period := whole._period_of(rows):  # events lie in order of time, so this spares reading most of them
                copies[tag] = whole._copied(f"SELECT * FROM {rows} AND {period}")
                if tag == "call" and self.has("catalog"):
                    declared = f"catalog_id IN (SELECT catalog_id FROM {rows} AND {period})"
                    copies["catalog"] = whole._copied(f"SELECT * FROM stored_catalog WHERE {declared}")
        excerpt = Store(self._engine, local.LocalViews(self._engine, self.root, copies))
        excerpt._define("surplus_events", "SELECT '' AS event_id WHERE false", kept=False)  # none was copied
        return excerpt.where(Filter(), self.grouping)

    def query(self, sql: str, params: Mapping[str, Value] | None = None) -> list[Row]:
        """The rows of a query, with each parameter in place of its `$name`. Answers are remembered."""
        sql = sql if params is None else bind(sql, params)
        if sql not in self._answers:
            self._prepare(read_by(sql))
            self._answers[sql] = self._views.fetch(sql).rows
        return [dict(row) for row in self._answers[sql]]

    def any(self, rows: str) -> bool:
        """Whether there are any such rows, given as what follows FROM."""
        return bool(self.query(f"SELECT 1 AS found FROM {rows} LIMIT 1"))

    def user_query(self, sql: str, limit: int | None = None) -> Result:
        """Anything that a person types, which may name a view in any way, or ask what views there are."""
        named = RELATIONS.intersection(re.findall(r"\w+", sql.lower()))
        self._prepare(sorted(named) or ["calls", "turns", "tool_runs"])
        self._engine.execute("SET TimeZone = 'UTC'")
        return self._views.fetch(sql, limit)

    def copy(self, select: str, cells: str, order: str, path: Path, options: str) -> int:
        """Write a query's rows to a file, and count them. `cells` and `order` may use all of DuckDB, on a row `s`."""
        rows = f"SELECT {cells} FROM ({self._local(select)}) AS s {order}"
        [(written,)] = self._engine.execute(f"COPY ({rows}) TO {literal(str(path))} ({options})")
        return int(written)

    def has(self, tag: str) -> bool:
        """Whether any event of this type is stored, whatever the filter. It costs nothing to ask."""
        return self._views.has(tag)

    def is_empty(self) -> bool:
        """Whether no event passes the filter. A gap or a catalog has no agent, model or label to be filtered by."""
        narrowed = self.filter.agent or self.filter.model or self.filter.labels or self.filter.turn
        tags = [tag for tag in schema.TYPES if self.has(tag) and (not narrowed or "turn_id" in schema.columns(tag))]
        return not any(self.any(f"{tag}_events") for tag in tags)

    def _latest_run(self) -> str:
        tags = [tag for tag in schema.TYPES if self.has(tag) and tag not in _OF_NO_RUN] or _OF_NO_RUN
        newest = " UNION ALL ".join(f"SELECT run_id, started_s FROM stored_{tag}" for tag in tags)
        [row] = self._shared.query(f"SELECT arg_max(run_id, started_s) AS run_id FROM ({newest}) AS events")
        return row["run_id"] or ""

    def _local(self, select: str) -> str:
        self._prepare(read_by(select))
        return self._views.local(select)

    def _copied(self, select: str) -> str:
        table = f"main.excerpt_{next(_numbers)}"
        self._engine.execute(f"CREATE TABLE {table} AS {self._local(select)}")
        return f"SELECT * FROM {table}"

    def _prepare(self, names: Iterable[str]) -> None:
        """Define these views, and make their names mean this store's."""
        for name in names:
            if name not in self._defined and name not in self._shared._defined:
                owner = self._shared if self._is_shared(name) else self
                owner._define(name, owner._select(name), owner._is_kept(name))
        self._engine.look_in(self._schema, self._shared._schema)

    def _define(self, name: str, select: str, kept: bool) -> None:
        self._prepare(read_by(select))
        self._views.define(name, select, kept)
        self._defined.add(name)

    def _is_shared(self, name: str) -> bool:
        fragments = fragments_under(name)
        return not fragments & _OF_A_READING and ("in_period" not in fragments or self._shared._has_few_calls())

    def _is_kept(self, name: str) -> bool:
        if name == "priced_calls":  # for a few calls, planning it in each query takes longer than running it
            return self._has_few_calls()
        return name == "rates" or (name in VIEWS and VIEWS[name].kept)

    def _has_few_calls(self) -> bool:
        first = f"SELECT 1 AS found FROM stored_call WHERE {self._in_period()} LIMIT {FEW_CALLS}"
        [row] = self.query(f"SELECT count(*) AS calls FROM ({first}) AS first")
        return bool(row["calls"] < FEW_CALLS)

    def _select(self, name: str) -> str:
        if tag := STORED.get(name):
            return self._views.stored(tag)
        if tag := FILTERED.get(name):
            once = "ANTI JOIN surplus_events AS s ON s.event_id = e.event_id" if tag in _SEEN_TWICE else ""
            return f"SELECT e.* FROM stored_{tag} AS e {once} WHERE {self.filter.predicate(schema.columns(tag))}"
        if name == "rates":
            return billing.rates(self.query("SELECT * FROM billed_models"))
        sql = VIEWS[name].sql
        if parts := branches(sql.template):
            condition, then, otherwise = map(Template, parts)
            sql = then if self.any(self._filled(condition)) else otherwise
        return self._filled(sql)

    def _filled(self, sql: Template) -> str:
        return sql.substitute({key: self._fragment(key) for key in sql.get_identifiers()})

    def _fragment(self, key: str) -> str:
        match key:
            case "selected":
                return self.filter.predicate(schema.columns("call"))
            case "in_selected_turns":
                return "root_turn_id IN (SELECT root_turn_id FROM selected_roots)" if self.filter else "true"
            case "in_period":
                return self._in_period()
            case _:
                return self.grouping.expression

    def _in_period(self) -> str:
        if not self.filter or self._shared._has_few_calls():
            return "true"
        selected, in_selected_turns = self._fragment("selected"), self._fragment("in_selected_turns")
        return self._period_of(f"amended_calls WHERE ({selected}) OR {in_selected_turns}") or "false"

    def _period_of(self, rows: str) -> str | None:
        """A condition that holds from the first of these rows to the last, if there are any."""
        [row] = self.query(f"SELECT min(started_s) AS earliest_s, max(started_s) AS latest_s FROM {rows}")
        return None if row["latest_s"] is None else bind("started_s BETWEEN $earliest_s AND $latest_s", row)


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
