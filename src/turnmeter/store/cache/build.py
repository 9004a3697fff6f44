"""Brings the cache up to date, and runs the SQL that makes facts of events."""

import os
import re
from functools import cached_property, partial
from itertools import chain

from turnmeter.store import definitions, schema
from turnmeter.store.cache import census, rates, slices
from turnmeter.store.cache.census import SLICED
from turnmeter.store.cache.events import Events
from turnmeter.store.cache.files import Files, Slice
from turnmeter.store.cache.slices import Spans, spans_of, within
from turnmeter.store.definitions import INCIDENTS, ROLLUPS, ROW_FACTS, VIEWS, Definition
from turnmeter.store.engine import parquet
from turnmeter.store.filter import LABEL_TEXT, Filter
from turnmeter.store.record import Record
from turnmeter.store.scope import Scope
from turnmeter.store.sql import literal

# How far `context_pairs` looks back. It is all that relates events which share no turn or conversation.
_BACK_MINUTES, _BACK_CALLS = 360, 4
_BATCHES_AT_ONCE = 2
_ALL_TIME = [(0, slices.NO_END)]
_KEYS = ("turn_id", "parent_turn_id", "root_turn_id", "conversation_id")
_LOADED = {"call": "loaded_calls", "turn": "loaded_turns", "tool_run": "loaded_tool_runs", "breach": "loaded_breaches"}


class Cache:
    """Making one builds what is missing or outdated. If the files are shared, it needs the lock on their folder."""

    def __init__(self, record: Record, files: Files) -> None:
        self.events = Events(record, files)
        self._record, self._files, self._manifest = record, files, files.manifest
        self._changed: Spans = []
        before = self._manifest.sources, self._manifest.prices
        self._refresh()
        if before != (self._manifest.sources, self._manifest.prices):
            files.save()

    @property
    def slices(self) -> list[Slice]:
        return self._manifest.slices

    def rows(self, table: str, some: list[Slice]) -> str:
        """A query for what a table holds of some slices."""
        batches = dict.fromkeys(each.batch for each in some or self.slices[:1])
        files = parquet([self._files.path(f"{batch}.{table}") for batch in batches])
        sums = ", ".join(f"CAST({name} AS HUGEINT) AS {name}" for name in self._manifest.sums[table])
        return f"SELECT * {sums and f'REPLACE ({sums})'} FROM {files} WHERE {are(some)}"

    def define_facts(self, scope: Scope, some: list[Slice], filter: Filter) -> None:
        """Define `ROW_FACTS` for these slices. They hold at least the calls and turns that the filter selects."""
        if not self._record.is_remote:
            for table in ROW_FACTS:
                scope.define(table, self.rows(table, some))
            return
        for name, definition in self._facts(scope, some, filter)[0].items():
            scope.define(name, *definition)
            if name == ROW_FACTS[-1]:
                return

    def minutes_of(self, filter: Filter) -> list[int] | None:
        """When the filter's one turn or session has events."""
        scope = self._record.scope
        if filter.turn is not None:
            return self._linked(scope, f"SELECT hash({literal(filter.turn)})")
        if filter.session is None:
            return None
        if self._record.is_remote:
            return self._minutes_of_recorded(filter.session)
        calls, turns = (
            f"FROM ({self.rows(table, self.slices)}) WHERE session_id = {literal(filter.session)}"
            for table in ROW_FACTS
        )
        alone = scope.fetch(
            f"SELECT DISTINCT CAST(floor(started_s / 60) AS BIGINT) AS minute {calls} AND turn_id IS NULL"
        )
        in_turns = self._linked(scope, f"SELECT hash(coalesce(root_turn_id, turn_id)) {turns}")
        return [*in_turns, *(row["minute"] for row in alone.rows)]

    def _refresh(self) -> None:
        manifest = self._manifest
        repriced = rates.reprice(manifest)
        change = census.change(self._files, manifest.sources, self.events.sources)
        self._changed, manifest.sources = spans_of(change.minutes), self.events.sources
        outdated = {each.id for each in self.slices if repriced.intersection(each.models)}
        outdated |= slices.touching(self.slices, change.minutes, _BACK_MINUTES)
        if change.minutes and len(outdated) < len(self.slices):
            keys = f"SELECT key FROM {self._links} WHERE {within(self._changed, 'minute', 1)}"
            outdated |= slices.touching(self.slices, self._linked(self._record.scope, keys), _BACK_MINUTES)
            outdated |= slices.undersized(self.slices)
        # What was pruned must not live on in a file that other slices share.
        shrank = slices.touching(self.slices, change.shrank)
        batches = {each.batch for each in self.slices if each.id in shrank}
        outdated |= {each.id for each in self.slices if each.batch in batches}

        new: list[list[Slice]] = []
        for gap in slices.gaps(self.slices, outdated):
            new += slices.cut(gap, census.sizes(self._files, manifest.sources, gap.start, gap.end), manifest.last_id)
            manifest.last_id = new[-1][-1].id
        if new and _spans(new[0]) != _ALL_TIME:
            self._links  # noqa: B018 (made once, before the batches share it)
        steps = {str(n): ("", partial(self._build, batch)) for n, batch in enumerate(new)}
        self._record.scope.run(steps, _BATCHES_AT_ONCE)
        kept = [each for each in self.slices if each.id not in outdated]
        manifest.slices = sorted([*kept, *chain(*new)], key=lambda each: each.start)

    def _build(self, batch: list[Slice]) -> None:
        scope, name = self._record.scope.child(), os.urandom(8).hex()
        facts, models = self._facts(scope, batch, Filter())
        for table in ("calls", "turns"):
            facts[f"all_{table}"] = VIEWS[f"all_{table}"]
            facts[f"selected_{table}"] = Definition(f"SELECT *, CAST(NULL AS VARCHAR) AS group_key FROM all_{table}")
        facts |= {view: VIEWS[view] for view in ("cache_calls", "replayable_calls")}
        kept = {}
        if not self._record.is_remote:
            links = f"SELECT {_slice_at(batch, 'minute', 1)} AS slice, * FROM ({self._own_links(_spans(batch))})"
            kept = {"links": f"{links} ORDER BY minute"} | {
                "call_facts": f"SELECT *, {LABEL_TEXT} FROM call_facts",
                "turn_facts": "SELECT * FROM turn_facts",
            }
        kept |= {table: rollup.select for table, rollup in ROLLUPS.items()}
        kept |= {table: f"SELECT * FROM {table}" for table in (*INCIDENTS, "mixes")}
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

    def _facts(self, scope: Scope, some: list[Slice], filter: Filter) -> tuple[dict[str, Definition], list[str]]:
        """Load these slices' events that pass a filter, with all that their facts depend on.

        Gives the definitions that are left to run, and the models that were called.
        """
        own, facts = _spans(some), definitions.facts()
        needs_context = bool(filter) or own != _ALL_TIME
        spans = own
        if filter.session is not None:
            scope.define("session_roots", self._roots_that_may_be_in(filter.session, own), materialised=True)
        if needs_context:
            scope.define("wanted", self._wanted(own, filter), materialised=True)
            spans = spans_of(self._linked(scope, "SELECT key FROM wanted"), own)
        texts = [*(each.select for each in facts.values()), *self._manifest.queries.values()]
        words = set(re.findall(r"\w+", " ".join(texts))) - {"started_at"}  # a column that none names is not loaded
        loaded = {}
        for tag, table in _LOADED.items():
            events = self.events.amended_calls(spans) if tag == "call" else self.events.counted(tag, spans)
            keys = [f"hash({key}) IN (SELECT key FROM wanted)" for key in _KEYS[: 4 if tag == "call" else 3]]
            needed = " OR ".join([f"({within(own)} AND {_seeds(filter, tag)})", *keys]) if needs_context else "true"
            used = ", ".join(f'"{name}"' for name in schema.columns(tag) if name in words)
            columns = f"{_slice_at(some)} AS slice, started_s, parent_turn_id, root_turn_id, {used}"
            loaded[table] = Definition(f"SELECT {columns} FROM ({events}) AS events WHERE {needed}", True)
        scope.define_all(loaded)
        billed, models = rates.billed_calls(scope, self._manifest)
        priced = f"WITH billed_calls AS ({billed}) SELECT * FROM ({facts.pop('priced_calls').select}) AS priced"
        cache_use = f"WITH selected_calls AS (SELECT * FROM priced_calls) {VIEWS['cache_calls'].select}"
        return {"priced_calls": Definition(priced, True), "cache_use": Definition(cache_use)} | facts, models

    def _own_links(self, own: Spans) -> str:
        if own == _ALL_TIME:
            return self._links_in(own)
        return f"SELECT minute, key FROM {self._links} WHERE current AND {within(own, 'minute', 1)}"

    def _minutes_of_recorded(self, session: str) -> list[int]:
        scope = self._record.scope.child()
        scope.define("session_roots", self._roots_that_may_be_in(session), materialised=True)
        minutes = " UNION ".join(
            f"SELECT CAST(floor(started_s / 60) AS BIGINT) AS minute FROM ({self.events.stored(tag)}) AS events"
            f" WHERE {_seeds(Filter(session=session), tag)}"
            for tag in SLICED
        )
        return [row["minute"] for row in scope.fetch(minutes).rows]

    def _roots_that_may_be_in(self, session: str, spans: Spans | None = None) -> str:
        calls, turns = self.events.stored("call", spans), self.events.stored("turn", spans)
        return f"""
            SELECT root_turn_id FROM (
                SELECT root_turn_id, session_id, conversation_id FROM ({calls}) AS calls
                UNION ALL SELECT root_turn_id, session_id, NULL FROM ({turns}) AS turns
            ) AS events
            WHERE coalesce(session_id, 's' || coalesce(conversation_id, root_turn_id)) = {literal(session)}
        """

    def _wanted(self, own: Spans, filter: Filter) -> str:
        """The keys of the turns and conversations to load whole."""
        if filter:
            ids = "list_append(outer_turn_ids, turn_id)"
            named = f"""
                SELECT unnest(list_append({ids}, conversation_id)) AS id
                FROM ({self.events.amended_calls(own)}) AS calls WHERE {_seeds(filter, "call")}
                UNION ALL
                SELECT unnest({ids}) FROM ({self.events.counted("turn", own)}) AS turns WHERE {_seeds(filter, "turn")}
            """
            return f"SELECT DISTINCT hash(id) AS key FROM ({named}) AS named WHERE id IS NOT NULL"
        before = self.events.amended_calls([(own[0][0] - _BACK_MINUTES, own[0][0])])
        return f"""
            SELECT key FROM {self._links} WHERE {within(own, "minute", 1)}
            UNION ALL
            SELECT hash(conversation_id) FROM (
                SELECT conversation_id, row_number() OVER (
                    PARTITION BY run_id, agent, model, catalog_chars ORDER BY started_s DESC, event_id DESC
                ) AS recency
                FROM ({before}) AS calls
                WHERE conversation_id IS NOT NULL AND usage.input_tokens IS NOT NULL AND NOT embedding
            ) AS ranked
            WHERE recency <= {_BACK_CALLS}
        """

    def _linked(self, scope: Scope, keys: str) -> list[int]:
        found = scope.fetch(f"SELECT DISTINCT minute FROM {self._links} WHERE key IN ({keys})")
        return [int(row["minute"]) for row in found.rows]

    @cached_property
    def _links(self) -> str:
        """The links as they were stored, with those of the minutes that have changed since, which replace them."""
        scope = self._record.scope
        if self._record.is_remote or not self.slices:
            scope.define("links", f"SELECT *, true AS current FROM ({self._links_in(None)}) AS found", True)
        elif not self._changed:
            scope.define("links", f"SELECT minute, key, true AS current FROM ({self.rows('links', self.slices)})")
        else:
            scope.define("new_links", self._links_in(self._changed), materialised=True)
            current = f"NOT ({within(self._changed, 'minute', 1)}) AS current"
            stored = f"SELECT minute, key, {current} FROM ({self.rows('links', self.slices)})"
            scope.define("links", f"{stored} UNION ALL SELECT *, true FROM new_links")
        return "links"

    def _links_in(self, spans: Spans | None) -> str:
        events = ", ".join(f"stored_{tag} AS ({self.events.stored(tag, spans)})" for tag in SLICED)
        return f"WITH {events} SELECT * FROM ({definitions.record('links')['links'].select}) AS found"


def are(some: list[Slice]) -> str:
    """The condition that a row belongs to one of these slices."""
    ids = spans_of([], [(each.id, each.id + 1) for each in some], most=len(some))
    return within(ids, "slice", 1)


def _spans(some: list[Slice]) -> Spans:
    return spans_of([], [(each.start, each.end) for each in some])


def _slice_at(some: list[Slice], column: str = "started_s", per_minute: int = 60) -> str:
    cases = (f"WHEN {within([(each.start, each.end)], column, per_minute)} THEN {each.id}" for each in some)
    return f"CASE {' '.join(cases) or 'WHEN false THEN 0'} ELSE 0 END"


def _seeds(filter: Filter, tag: str) -> str:
    """A condition on raw events that holds wherever the filter may hold of their facts."""
    columns = schema.columns(tag)
    condition = filter.predicate(columns.keys() - {"session_id"})
    if filter.session is not None:
        named = f"labels['session'] = {literal(filter.session)}"
        condition += f" AND ({named} OR root_turn_id IN (SELECT root_turn_id FROM session_roots))"
    return condition if filter.model is None or "model" in columns else "false"
