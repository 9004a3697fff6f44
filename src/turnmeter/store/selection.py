"""What each name in a query means under a filter. Nothing is defined until a query names it."""

from functools import cached_property

from turnmeter.store import schema, spend
from turnmeter.store.cache.build import Cache
from turnmeter.store.cache.census import SLICED
from turnmeter.store.cache.slices import Slice, Spans, are, overlap, spans_of, within
from turnmeter.store.definitions import INCIDENTS, ROLLUPS, ROW_FACTS, VIEWS
from turnmeter.store.filter import Filter, Grouping

_STORED = {f"stored_{tag}": tag for tag in schema.TYPES}
_FILTERED = {f"{tag}_events": tag for tag in schema.TYPES}
_SELECTED = ("selected_calls", "selected_turns", "selected_roots")
_WHOLE = {"hop_ends": "all_hops", "selected_deliveries": "all_deliveries"}
NAMES = {
    *_STORED,
    *_FILTERED,
    *_SELECTED,
    *_WHOLE,
    *ROW_FACTS,
    *INCIDENTS,
    *ROLLUPS,
    *VIEWS,
    "mixes",
    "known_ids",
    "amended_calls",
    "spend",
}

_FEW_CALLS = 400_000
_IN_SELECTED_TURN = "root_turn_id IN (SELECT root_turn_id FROM selected_roots)"
_OF_AN_EVENT = {"started_at", "run_id", "agent", "labels", "turn_id", "outer_turn_ids"}
_OF_A_CALL = {*_OF_AN_EVENT, "model", "session_id"}
_OF_A_TURN = _OF_A_CALL - {"model", "outer_turn_ids"}


class Selection:
    """`only` narrows it to the calls and turns of some slices."""

    def __init__(self, cache: Cache, filter: Filter, grouping: Grouping, only: list[Slice] | None = None) -> None:
        self.scope = cache.events.record.scope.child()
        self._cache, self._filter, self._grouping, self._only = cache, filter, grouping, only
        self._defined: set[str] = set()
        self._edges: Selection | None = None  # the slices that a period holds in part

    def prepare(self, sql: str) -> None:
        """Define all that a query reads."""
        for name in sorted(self.scope.engine.tables_in(sql) & NAMES):
            self.define(name)

    def define(self, name: str) -> None:
        if name in self._defined:
            return
        if name in _STORED:
            self._cache.events.define_stored(_STORED[name])
        elif name in ROW_FACTS:
            self._cache.define_facts(self.scope, self._near, self._filter)
            self._defined.update(ROW_FACTS)
        elif name in ROLLUPS:
            self.scope.define_local(name, self._rollup(name), materialised="sample" not in name)
        elif name == "spend":
            self.prepare(spend.CALLS)
            self.scope.define_local(name, spend.select_spend(self.scope))
        elif name in (*INCIDENTS, "mixes"):
            condition = self._filter.predicate(_OF_A_CALL if name in INCIDENTS else {"agent", "model"})
            self.scope.define_local(name, f"{self._cache.rows(name, self._slices)} AND {condition}")
        else:
            select, materialised = VIEWS.get(name) or (self._select(name), self._is_small(name))
            self.prepare(select)
            self.scope.define(name, select, materialised)
        self._defined.add(name)

    def _select(self, name: str) -> str:
        filter, own = self._filter, are(self._slices)
        grouped = f"SELECT *, {self._grouping.expression()} AS group_key"
        if name == "selected_calls":
            return f"{grouped} FROM all_calls WHERE {own} AND {self._on_call}"
        if name == "selected_turns":
            return f"{grouped} FROM all_turns WHERE {own} AND {_IN_SELECTED_TURN if filter else 'true'}"
        if name == "selected_roots":  # a turn is selected whole, by any call or end in its outermost turn
            is_read = "selected_calls" in self._defined and not self._only
            calls = "selected_calls" if is_read else f"all_calls WHERE {self._on_call}"
            return f"""
                SELECT root_turn_id FROM {calls}
                UNION
                SELECT root_turn_id FROM all_turns
                WHERE ended AND {filter.predicate(_OF_A_TURN) if filter.model is None else "false"}
            """
        if name == "known_ids":
            is_remote = self._cache.events.record.is_remote
            return f"SELECT turn_id, session_id FROM {'recorded_ids' if is_remote else 'selected_turns'}"
        if name in _WHOLE:
            return f"SELECT * FROM {self._cache.events.whole(_WHOLE[name])} WHERE {self._on_event(_OF_AN_EVENT)}"
        if name == "amended_calls":
            events, condition = (
                self._cache.events.amended_calls(self._spans),
                filter.predicate(_OF_A_CALL - {"session_id"}),
            )
            return f"SELECT *, {schema.USAGE_COUNTS} FROM ({events}) AS events WHERE {condition}"
        tag = _FILTERED[name]
        events = self._cache.events.counted(tag, self._spans if tag in SLICED else None)
        return f"SELECT * FROM ({events}) AS events WHERE {self._on_event(set(schema.columns(tag)))}"

    def _on_event(self, columns: set[str]) -> str:
        """An event in a turn takes from that turn the model and the session that it lacks."""
        filter = self._filter
        lacks = filter.session is not None or (filter.model is not None and "model" not in columns)
        by_turn = f" AND {_IN_SELECTED_TURN}" * (lacks and "turn_id" in columns)
        return filter.predicate(columns - {"session_id"}) + by_turn

    def _is_small(self, name: str) -> bool:
        return name == "selected_roots" or (name in _SELECTED and self._selects_few)

    def _rollup(self, name: str) -> str:
        """The stored rows of the slices that are selected whole, and the same SQL run on the facts of the others."""
        filter, select = self._filter, ROLLUPS[name].select
        is_grouped = "group_key" in select
        stored = not filter.needs_facts and (not is_grouped or self._grouping.fits(select))
        whole = [each for each in self._slices if stored and self._covers(each)]
        parts = []
        if whole or not self._slices:
            condition = filter.predicate({"agent", "model"})
            if " mix," in select and condition != "true":
                self.define("mixes")
                condition = "mix IN (SELECT mix FROM mixes)"
            key = f" REPLACE ({self._grouping.expression('day_s')} AS group_key)" * (is_grouped and stored)
            parts.append(f"SELECT *{key} FROM ({self._cache.rows(name, whole)}) WHERE {condition}")
        if rest := [each for each in self._slices if each not in whole]:
            if whole and self._edges is None:
                self._edges = Selection(self._cache, filter, self._grouping, rest)
            facts = self._edges if whole and self._edges else self
            facts.prepare(select)
            parts.append(f"SELECT * FROM {facts.scope.copy(select)}")
        return " UNION ALL BY NAME ".join(parts)

    def _covers(self, each: Slice) -> bool:
        since, until = self._filter.since, self._filter.until
        return (since is None or since <= each.from_s) and (until is None or each.to_s < until)

    @cached_property
    def _on_call(self) -> str:
        columns = _OF_A_CALL if self._cache.events.record.is_remote else {*_OF_A_CALL, "label_text"}
        return f"{within(self._spans) if self._spans else 'true'} AND {self._filter.predicate(columns)}"

    @cached_property
    def _selects_few(self) -> bool:
        """Then the facts are read once, and not for each roll-up. Of a label, one slice gives an estimate."""
        if (
            self._spans is not None
            or not self._filter.labels
            or not self._slices
            or self._cache.events.record.is_remote
        ):
            return self._spans is not None
        sample = max(self._slices, key=lambda each: each.events)
        calls = f"({self._cache.rows('call_facts', [sample])}) WHERE {self._on_call}"
        [row] = self.scope.fetch(f"SELECT count(*) AS calls FROM {calls}").rows
        return bool(row["calls"] * sum(each.events for each in self._slices) <= _FEW_CALLS * sample.events)

    @cached_property
    def _spans(self) -> Spans | None:
        """When the one turn or session that is selected has events."""
        minutes = self._cache.minutes_of(self._filter)
        return None if minutes is None else spans_of(minutes)

    @cached_property
    def _slices(self) -> list[Slice]:
        """Those that may hold something that is selected."""
        since, until = self._filter.since, self._filter.until
        return self._only or [
            each
            for each in self._cache.slices
            if (since is None or since <= each.to_s)
            and (until is None or each.from_s < until)
            and (self._spans is None or overlap(self._spans, int(each.from_s // 60), int(each.to_s // 60)))
        ]

    @cached_property
    def _near(self) -> list[Slice]:
        """Those, and the slices that their turns reach into."""
        reach = spans_of([], [(int(each.from_s // 60), int(each.to_s // 60) + 1) for each in self._slices])
        own = {each.id for each in self._slices}
        return [each for each in self._cache.slices if each.id in own or overlap(reach, each.start, each.end - 1)]
