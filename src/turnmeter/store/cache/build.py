"""Brings the cache up to date, and runs the SQL that makes facts of events."""

import os
from functools import partial
from itertools import chain

from turnmeter.store.cache import census, rates, slices
from turnmeter.store.cache.census import Change
from turnmeter.store.cache.events import Events
from turnmeter.store.cache.files import Files
from turnmeter.store.cache.links import Links
from turnmeter.store.cache.loading import BACK_MINUTES, Loader
from turnmeter.store.cache.slices import ALL_TIME, Slice, slice_at, spans_of, time_of, within
from turnmeter.store.definitions import INCIDENTS, ROLLUPS, ROW_FACTS, VIEWS, Definition
from turnmeter.store.filter import LABEL_TEXT, Filter
from turnmeter.store.record import Record
from turnmeter.store.scope import Scope
from turnmeter.store.sql import literal

_BATCHES_AT_ONCE = 2
_SMALL_TABLES = {name: each.select for name, each in ROLLUPS.items()} | {
    name: f"SELECT * FROM {name}" for name in (*INCIDENTS, "mixes")
}


class Cache:
    """Making one builds what is missing or outdated. If the files are shared, it needs the lock on their folder."""

    def __init__(self, record: Record, files: Files) -> None:
        self.events = Events(record, files)
        self._record, self._files, self._manifest = record, files, files.manifest
        before = self._manifest.sources, self._manifest.prices
        change = census.change(files, self._manifest.sources, self.events.sources)
        self._manifest.sources = self.events.sources
        self._links = Links(self.events, files, spans_of(change.minutes))
        self._loader = Loader(self.events, self._links, self._manifest)
        self._rebuild(self._outdated(change))
        if before != (self._manifest.sources, self._manifest.prices):
            self._bundle()
            files.save()

    @property
    def slices(self) -> list[Slice]:
        return self._manifest.slices

    def rows(self, table: str, some: list[Slice]) -> str:
        """A query for what a table holds of some slices."""
        return self._files.rows(table, some, bundled=table in _SMALL_TABLES)

    def define_facts(self, scope: Scope, some: list[Slice], filter: Filter) -> None:
        """Define `ROW_FACTS` for these slices. They hold at least the calls and turns that the filter selects."""
        if not self._record.is_remote:
            for table in ROW_FACTS:
                scope.define(table, self.rows(table, some))
            return
        for name, definition in self._loader.load(scope, some, filter)[0].items():
            scope.define(name, *definition)
            if name == ROW_FACTS[-1]:
                return

    def minutes_of(self, filter: Filter) -> list[int] | None:
        """When the filter's one turn or session has events."""
        scope = self._record.scope
        if filter.turn is not None:
            return self._links.minutes_of(scope, f"SELECT hash({literal(filter.turn)})")
        if filter.session is None:
            return None
        if self._record.is_remote:
            return self._loader.minutes_of(filter.session)
        calls, turns = (
            f"FROM ({self.rows(table, self.slices)}) WHERE session_id = {literal(filter.session)}"
            for table in ROW_FACTS
        )
        of_calls = scope.fetch(f"SELECT DISTINCT CAST(floor(started_s / 60) AS BIGINT) AS minute {calls}")
        in_turns = self._links.minutes_of(scope, f"SELECT hash(coalesce(root_turn_id, turn_id)) {turns}")
        return [*in_turns, *(row["minute"] for row in of_calls.rows)]

    def _outdated(self, change: Change) -> set[int]:
        repriced = rates.reprice(self._manifest)
        outdated = {each.id for each in self.slices if repriced.intersection(each.models)}
        outdated |= slices.touching(self.slices, change.minutes, BACK_MINUTES)
        if change.minutes and len(outdated) < len(self.slices):
            keys = f"SELECT key FROM {self._links.table} WHERE {within(spans_of(change.minutes), 'minute', 1)}"
            outdated |= slices.touching(self.slices, self._links.minutes_of(self._record.scope, keys), BACK_MINUTES)
            outdated |= slices.undersized(self.slices)
        # What was pruned must not live on in a file that other slices share.
        shrank = slices.touching(self.slices, change.shrank)
        batches = {each.batch for each in self.slices if each.id in shrank}
        for each in self.slices if shrank else ():
            each.bundle = ""
        return outdated | {each.id for each in self.slices if each.batch in batches}

    def _rebuild(self, outdated: set[int]) -> None:
        manifest = self._manifest
        new: list[list[Slice]] = []
        for gap in slices.gaps(self.slices, outdated):
            new += slices.cut(gap, census.sizes(self._files, manifest.sources, gap.start, gap.end), manifest.last_id)
            manifest.last_id = new[-1][-1].id
        if new and time_of(new[0]) != ALL_TIME:
            self._links.table  # noqa: B018 (made once, before the batches share it)
        steps = {str(n): ("", partial(self._build, batch)) for n, batch in enumerate(new)}
        self._record.scope.run(steps, _BATCHES_AT_ONCE)
        kept = [each for each in self.slices if each.id not in outdated]
        manifest.slices = sorted([*kept, *chain(*new)], key=lambda each: each.start)

    def _build(self, batch: list[Slice]) -> None:
        scope, name = self._record.scope.child(), os.urandom(8).hex()
        facts, models = self._loader.load(scope, batch, Filter())
        for table in ("calls", "turns"):
            facts[f"all_{table}"] = VIEWS[f"all_{table}"]
            facts[f"selected_{table}"] = Definition(f"SELECT *, CAST(NULL AS VARCHAR) AS group_key FROM all_{table}")
        facts |= {view: VIEWS[view] for view in ("cache_calls", "replayable_calls")}
        kept = {}
        if not self._record.is_remote:
            links = f"SELECT {slice_at(batch, 'minute', 1)} AS slice, * FROM ({self._links.current(time_of(batch))})"
            kept = {"links": f"{links} ORDER BY minute"} | {
                "call_facts": f"SELECT *, {LABEL_TEXT} FROM call_facts",
                "turn_facts": "SELECT * FROM turn_facts",
            }
        kept |= _SMALL_TABLES
        steps = {table: (each.select, partial(scope.define, table, *each)) for table, each in facts.items()}
        steps |= {f"{name}.{table}": (sql, partial(self._keep, scope, name, table, sql)) for table, sql in kept.items()}
        scope.run(steps)
        extents = {row["slice"]: (row["from_s"], row["to_s"]) for row in scope.fetch("SELECT * FROM extents").rows}
        for each in batch:
            each.batch, each.models, (each.from_s, each.to_s) = name, models, extents.get(each.id, (0, 0))
        scope.drop()

    def _keep(self, scope: Scope, batch: str, table: str, select: str) -> None:
        rows = scope.local(select)
        if table not in self._manifest.sums:
            described = scope.engine.execute(f"DESCRIBE {rows}")
            self._manifest.sums[table] = [column for column, kind, *_ in described if kind == "HUGEINT"]
        self._files.write_rows(f"{batch}.{table}", rows)

    def _bundle(self) -> None:
        """Opening a file takes longer than reading its roll-ups, so those of many full slices are copied into one."""
        if settled := slices.to_bundle(self.slices):
            name = os.urandom(8).hex()
            for table in _SMALL_TABLES:
                self._files.write_rows(f"{name}.{table}", self.rows(table, settled))
            for each in settled:
                each.bundle = name
