"""Loads the events of some slices, with all that their facts depend on: their whole turns and conversations."""

import re

from turnmeter.store import definitions, schema
from turnmeter.store.cache import rates
from turnmeter.store.cache.census import SLICED
from turnmeter.store.cache.events import Events
from turnmeter.store.cache.files import Manifest
from turnmeter.store.cache.links import Links
from turnmeter.store.cache.slices import ALL_TIME, Slice, Spans, slice_at, spans_of, time_of, within
from turnmeter.store.definitions import VIEWS, Definition
from turnmeter.store.filter import Filter
from turnmeter.store.scope import Scope
from turnmeter.store.sql import literal

# How far `context_pairs` looks back. It is all that relates events which share no turn or conversation.
BACK_MINUTES, _BACK_CALLS = 360, 4
_KEYS = ("turn_id", "parent_turn_id", "root_turn_id", "conversation_id")
_LOADED = {"call": "loaded_calls", "turn": "loaded_turns", "tool_run": "loaded_tool_runs", "breach": "loaded_breaches"}


class Loader:
    def __init__(self, events: Events, links: Links, manifest: Manifest) -> None:
        self._events, self._links, self._manifest = events, links, manifest

    def load(self, scope: Scope, some: list[Slice], filter: Filter) -> tuple[dict[str, Definition], list[str]]:
        """Load these slices' events that pass a filter, with all that their facts depend on.

        Gives the definitions that are left to run, and the models that were called.
        """
        own, facts = time_of(some), definitions.facts()
        needs_context = bool(filter) or own != ALL_TIME
        spans = own
        if filter.session is not None:
            scope.define("session_roots", self._roots_that_may_be_in(filter.session, own), materialised=True)
        if needs_context:
            scope.define("wanted", self._wanted(own, filter), materialised=True)
            spans = spans_of(self._links.minutes_of(scope, "SELECT key FROM wanted"), own)
        texts = [*(each.select for each in facts.values()), *self._manifest.queries.values()]
        words = set(re.findall(r"\w+", " ".join(texts))) - {"started_at"}  # a column that none names is not loaded
        loaded = {}
        for tag, table in _LOADED.items():
            events = self._events.amended_calls(spans) if tag == "call" else self._events.counted(tag, spans)
            keys = [f"hash({key}) IN (SELECT key FROM wanted)" for key in _KEYS[: 4 if tag == "call" else 3]]
            needed = " OR ".join([f"({within(own)} AND {_seeds(filter, tag)})", *keys]) if needs_context else "true"
            used = ", ".join(f'"{name}"' for name in schema.columns(tag) if name in words)
            columns = f"{slice_at(some)} AS slice, started_s, parent_turn_id, root_turn_id, {used}"
            loaded[table] = Definition(f"SELECT {columns} FROM ({events}) AS events WHERE {needed}", True)
        scope.define_all(loaded)
        billed, models = rates.billed_calls(scope, self._manifest)
        priced = f"WITH billed_calls AS ({billed}) SELECT * FROM ({facts.pop('priced_calls').select}) AS priced"
        cache_use = f"WITH selected_calls AS (SELECT * FROM priced_calls) {VIEWS['cache_calls'].select}"
        return {"priced_calls": Definition(priced, True), "cache_use": Definition(cache_use)} | facts, models

    def minutes_of(self, session: str) -> list[int]:
        """When a session may have events, to judge by the record alone."""
        scope = self._events.record.scope.child()
        scope.define("session_roots", self._roots_that_may_be_in(session), materialised=True)
        minutes = " UNION ".join(
            f"SELECT CAST(floor(started_s / 60) AS BIGINT) AS minute FROM ({self._events.stored(tag)}) AS events"
            f" WHERE {_seeds(Filter(session=session), tag)}"
            for tag in SLICED
        )
        return [row["minute"] for row in scope.fetch(minutes).rows]

    def _roots_that_may_be_in(self, session: str, spans: Spans | None = None) -> str:
        calls, turns = self._events.stored("call", spans), self._events.stored("turn", spans)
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
                FROM ({self._events.amended_calls(own)}) AS calls WHERE {_seeds(filter, "call")}
                UNION ALL
                SELECT unnest({ids}) FROM ({self._events.counted("turn", own)}) AS turns WHERE {_seeds(filter, "turn")}
            """
            return f"SELECT DISTINCT hash(id) AS key FROM ({named}) AS named WHERE id IS NOT NULL"
        before = self._events.amended_calls([(own[0][0] - BACK_MINUTES, own[0][0])])
        return f"""
            SELECT key FROM {self._links.table} WHERE {within(own, "minute", 1)}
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


def _seeds(filter: Filter, tag: str) -> str:
    """A condition on raw events that holds wherever the filter may hold of their facts."""
    columns = schema.columns(tag)
    condition = filter.predicate(columns.keys() - {"session_id"})
    if filter.session is not None:
        named = f"labels['session'] = {literal(filter.session)}"
        condition += f" AND ({named} OR root_turn_id IN (SELECT root_turn_id FROM session_roots))"
    return condition if filter.model is None or "model" in columns else "false"
