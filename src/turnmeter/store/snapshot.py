"""The recorded data at one moment, as SQL."""

import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import duckdb

from turnmeter.errors import TurnmeterError
from turnmeter.report import Row
from turnmeter.segments import data_directory
from turnmeter.store import opening, runs, schema
from turnmeter.store.anonymity import AnonymousRecord
from turnmeter.store.cache.build import Cache
from turnmeter.store.cache.files import Files
from turnmeter.store.damage import Damaged
from turnmeter.store.engine import Result, connect
from turnmeter.store.filter import LATEST_RUN, Filter, Grouping
from turnmeter.store.selection import NAMES, Selection
from turnmeter.store.sql import Value, bind, literal

PUBLIC_VIEWS = ("calls", "turns", "sessions", "tool_runs", "hops", "deliveries")
_OF_NO_RUN = ("served", "round_trip")  # a tool server's lines and probes are no run of the program

_log = logging.getLogger("turnmeter")


@dataclass
class _Moment:
    root: Path
    cache: Cache
    damaged: list[Damaged]
    aliases: dict[str, str] | None = None  # what stands for each agent, where names are hidden
    stores: dict[str, "Store"] = field(default_factory=dict)


class Store:
    """Runs SQL on the names in `definitions` and `selection`, under one filter and grouping."""

    def __init__(self, moment: _Moment, filter: Filter, grouping: Grouping) -> None:
        self.filter, self.grouping = filter, grouping
        self.place, self.damaged = moment.cache.events.record.place, moment.damaged
        self.aliases, self._moment = moment.aliases, moment
        self._answers: dict[str, list[Row]] = {}

    @classmethod
    @contextmanager
    def open(
        cls,
        filter: Filter | None = None,
        grouping: Grouping | None = None,
        root: Path | None = None,
        clickhouse: str | None = None,
        pack: bool = True,
    ) -> Iterator["Store"]:
        """Read the directory, or else ClickHouse at a URL. Later writes are not seen.

        With `pack`, segments are packed and the cache is saved. Without, nothing in the directory changes.
        """
        root = root or data_directory()
        with explained(), connect() as engine:
            if clickhouse is None:
                opened = opening.open_local(engine, root, pack)
            else:
                opened = opening.open_remote(engine, root, clickhouse)
            with opened as (cache, damaged):
                yield cls(_Moment(root, cache, damaged), Filter(), Grouping()).where(filter or Filter(), grouping)

    def where(self, filter: Filter, grouping: Grouping | None = None) -> "Store":
        """The same moment under another filter, in place of this one's."""
        if filter.run == LATEST_RUN:
            tags = [tag for tag in schema.TYPES if self.has(tag) and tag not in _OF_NO_RUN] or _OF_NO_RUN
            filter = replace(filter, run=next(iter(self.recent_runs(*tags)), ""))
        grouping = self.grouping if grouping is None else grouping
        return self._moment.stores.setdefault(repr((filter, grouping)), Store(self._moment, filter, grouping))

    def anonymous(self) -> "Store":
        """The same selection, with numbers for the names of agents and teams. Its facts are built anew, in scratch."""
        moment = self._moment
        record = AnonymousRecord(moment.cache.events, self.filter)
        engine = record.scope.engine
        cache = Cache(record, Files(engine, Path(mkdtemp(dir=engine.scratch)), writable=True))
        hidden = _Moment(moment.root, cache, moment.damaged, record.agents)
        return Store(hidden, Filter(), Grouping()).where(record.filter, self.grouping)

    def query(self, sql: str, params: Mapping[str, Value] | None = None) -> list[Row]:
        """The rows of a query, with each parameter in place of its `$name`. Answers are remembered."""
        sql = sql if params is None else bind(sql, params)
        if sql not in self._answers:
            self._selection.prepare(sql)
            self._answers[sql] = self._selection.scope.fetch(sql).rows
        return [dict(row) for row in self._answers[sql]]

    def tuples(self, sql: str) -> list[tuple[Any, ...]]:
        """For many rows, which are not remembered."""
        self._selection.prepare(sql)
        scope = self._selection.scope
        return scope.engine.execute(scope.local(sql))

    def any(self, rows: str) -> bool:
        """Whether there are any such rows, given as what follows FROM."""
        return bool(self.query(f"SELECT 1 AS found FROM {rows} LIMIT 1"))

    def user_query(self, sql: str, limit: int | None = None) -> Result:
        """Anything that a person types, which may name a view in a string, or ask what views there are."""
        self.warn_of_damage()
        engine = self._selection.scope.engine
        named = engine.tables_in(sql) & NAMES
        if not named and re.search(r"(?i)\b(show|information_schema|duckdb_\w+)\b", sql):
            named = set(PUBLIC_VIEWS)
        for name in sorted(named):
            self._selection.define(name)
        engine.execute("SET TimeZone = 'UTC'")
        engine.keep_row_order(True)
        return self._selection.scope.fetch(sql, limit)

    def copy(self, select: str, cells: str, order: str, path: Path, options: str) -> int:
        """Write a query's rows to a file, and count them. `cells` and `order` may use all of DuckDB, on a row `s`."""
        self._selection.prepare(select)
        scope = self._selection.scope
        rows = f"SELECT {cells} FROM ({scope.local(select)}) AS s {order}"
        [(written,)] = scope.engine.execute(f"COPY ({rows}) TO {literal(str(path))} ({options})")
        return int(written)

    def warn_of_damage(self) -> None:
        """For an answer that has no place for a finding."""
        if self.damaged:
            _log.warning("A damaged file is left out, so totals may be too low. `turnmeter report` names it.")

    def has(self, tag: str) -> bool:
        """Whether any event of this type is stored, whatever the filter. It costs nothing to ask."""
        return self._moment.cache.events.has(tag)

    def is_empty(self) -> bool:
        """Whether no event passes the filter. A gap or a catalog has no agent, model or label to be filtered by."""
        if not self.filter:
            return not any(map(self.has, schema.TYPES))
        if self.any("call_groups"):
            return False
        narrowed = replace(self.filter, run=None, since=None, until=None)
        tags = [tag for tag in schema.TYPES if self.has(tag) and (not narrowed or "turn_id" in schema.columns(tag))]
        return not any(self.any(f"{tag}_events") for tag in tags)

    def recent_runs(self, *tags: str) -> list[str]:
        """The runs that have events of these types, the latest first. There may be earlier ones."""
        events = " UNION ALL ".join(f"SELECT run_id, started_s FROM stored_{tag}" for tag in tags)
        rows = self.where(Filter()).query(f"""
            SELECT run_id, max(started_s) AS last_s FROM ({events}) AS events
            GROUP BY run_id ORDER BY last_s DESC, run_id LIMIT {runs.REMEMBERED}
        """)
        return runs.latest_first(self._moment.root, {row["run_id"]: row["last_s"] for row in rows})

    @cached_property
    def _selection(self) -> Selection:
        return Selection(self._moment.cache, self.filter, self.grouping)


@contextmanager
def explained() -> Iterator[None]:
    """A bad query, a damaged file or a forbidden directory is the user's to put right, and no crash."""
    try:
        yield
    except BrokenPipeError:
        raise
    except (duckdb.Error, OSError) as error:
        raise TurnmeterError(str(error)) from error


def place_name(root: Path, clickhouse: str | None) -> str:
    """Where readings come from, with no password."""
    if clickhouse is None:
        return str(root)
    from turnmeter.store.clickhouse.address import Address

    return Address.parse(clickhouse).name
