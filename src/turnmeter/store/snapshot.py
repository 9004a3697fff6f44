"""The data directory at one moment, as SQL."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from string import Template

import duckdb

from turnmeter.errors import TurnmeterError
from turnmeter.report import Row
from turnmeter.segments import data_directory
from turnmeter.store import parts, pricing, schema
from turnmeter.store.compaction import compact_if_possible
from turnmeter.store.engine import Engine, Result, connect
from turnmeter.store.filter import LATEST_RUN, Filter, Grouping
from turnmeter.store.lines import segments
from turnmeter.store.locks import locked
from turnmeter.store.sql import Value, bind, literal
from turnmeter.store.staging import stage
from turnmeter.store.views import VIEWS

_STORED = {f"stored_{tag}": tag for tag in schema.TYPES}
_FILTERED = {f"{tag}_events": tag for tag in schema.TYPES}
_RELATIONS = {*VIEWS, *_STORED, *_FILTERED, "rates"}
_READ_FROM = re.compile(r"'[^']*'|\b(?:FROM|JOIN)\s+(\w+)", re.IGNORECASE)  # strings are passed over


class Store:
    """Runs SQL over the views. Each is defined when a query first names it, so a query pays only for what it reads."""

    def __init__(self, root: Path, engine: Engine, sources: dict[str, list[str]], schema_name: str = "main") -> None:
        self.root = root
        self._engine = engine
        self._sources = sources
        self._schema_name = schema_name
        self._defined: set[str] = set()
        self._period: str | None = None
        self.filter = Filter()
        self.grouping = Grouping()

    @classmethod
    @contextmanager
    def open(
        cls, filter: Filter | None = None, grouping: Grouping | None = None, root: Path | None = None
    ) -> Iterator["Store"]:
        """Compact what can be, then read the directory as it stands. Later writes are not seen."""
        root = root or data_directory()
        with explained(), connect() as engine:
            compact_if_possible(engine, root)
            with locked(root, shared=True, wait=True):
                yield cls(root, engine, _sources(engine, root)).where(filter or Filter(), grouping)

    def where(self, filter: Filter, grouping: Grouping | None = None) -> "Store":
        """The same moment under another filter, in place of this one's."""
        if filter.run == LATEST_RUN:
            filter = replace(filter, run=self._latest_run())
        [(count,)] = self._engine.execute("SELECT count(*) FROM duckdb_schemas()")
        store = Store(self.root, self._engine, self._sources, f"reading_{count}")
        self._engine.execute(f"CREATE SCHEMA {store._schema_name}")
        store.filter, store.grouping = filter, grouping or self.grouping
        return store

    def query(self, sql: str, params: Mapping[str, Value] | None = None) -> list[Row]:
        """The rows of a query, with each parameter in place of its `$name`."""
        self._prepare(_READ_FROM.findall(sql))
        return self._engine.fetch(sql if params is None else bind(sql, params)).rows

    def user_query(self, sql: str, limit: int | None = None) -> Result:
        """Anything that a person types, which may name a view in any way, or ask what views there are."""
        named = _RELATIONS.intersection(re.findall(r"\w+", sql.lower()))
        self._prepare(sorted(named) or ["calls", "turns", "tool_runs"])
        self._engine.execute("SET TimeZone = 'UTC'")
        return self._engine.fetch(sql, limit)

    def has(self, tag: str) -> bool:
        """Whether any event of this type is stored, whatever the filter. It costs nothing to ask."""
        return bool(self._sources[tag])

    def is_empty(self) -> bool:
        """Whether no event passes the filter. A gap or a catalog has no agent, model or label to be filtered by."""
        narrowed = self.filter.agent or self.filter.model or self.filter.labels or self.filter.turn
        tags = [tag for tag in schema.TYPES if self.has(tag) and (not narrowed or "turn_id" in schema.columns(tag))]
        return not any(self.query(f"SELECT 1 AS found FROM {tag}_events LIMIT 1") for tag in tags)

    def _latest_run(self) -> str:
        newest = " UNION ALL ".join(f"SELECT run_id, started_s FROM {name}" for name in _STORED)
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
        kept = name == "rates" or (name in VIEWS and VIEWS[name].kept)
        created = self._engine.execute(f"CREATE {'TABLE' if kept else 'VIEW'} {name} AS {select}")
        if kept and created == [(0,)]:  # said this way, the planner drops every join to it
            self._engine.execute(
                f"ALTER TABLE {name} RENAME TO no_{name}; CREATE VIEW {name} AS SELECT * FROM no_{name} WHERE false"
            )
        self._defined.add(name)

    def _select(self, name: str) -> str:
        if tag := _STORED.get(name):
            return schema.select(tag, self._sources[tag])
        if tag := _FILTERED.get(name):
            return f"SELECT * FROM stored_{tag} WHERE {self.filter.predicate(schema.columns(tag))}"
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
            case _:
                return {"group_key": self.grouping.expression, "join_rates": pricing.JOIN_RATES, "cost": pricing.COST}[
                    key
                ]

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


def _sources(engine: Engine, root: Path) -> dict[str, list[str]]:
    """Segments are read before parts are listed, so one that is compacted meanwhile is found in its part."""
    pending = stage(chain.from_iterable(segment.events() for segment in segments(root)), engine.scratch)
    stored = {tag: parts.live(root, tag) for tag in schema.TYPES}
    sources = {tag: [parts.relation(found)] if found else [] for tag, found in stored.items()}
    for staged in pending:
        engine.execute(f"CREATE TEMP TABLE pending_{staged.tag} AS {staged.select_new(stored[staged.tag])}")
        sources[staged.tag].append(f"pending_{staged.tag}")
    return sources
