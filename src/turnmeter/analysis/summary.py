"""What a report is made from: the selected calls, summed by all that reports tell apart, and the store for the rest."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from operator import attrgetter
from typing import Any

from msgspec import Struct

from turnmeter.analysis.savings import Savings
from turnmeter.report import Row
from turnmeter.store import Grouping, Store


class CallKeys(Struct, kw_only=True):
    """The columns of `call_groups` that calls are grouped by."""

    group_key: str | None = None
    agent: str | None = None
    model: str | None = None
    host: str | None = None
    api: str | None = None
    source: str | None = None
    stream: bool | None = None
    embedding: bool = False
    cause: str | None = None
    layer: str | None = None
    provoked_by: str | None = None
    is_repeat: bool = False
    rejected: bool = False
    rejected_by: str | None = None
    outcome: str | None = None
    error_type: str | None = None
    failure: str | None = None
    stop_reason: str | None = None
    capped: bool = False
    output_cap: int | None = None
    price_basis: str | None = None
    unpriced_model: str | None = None
    unpriced_item: str | None = None
    usage_missing: bool = False
    cost_missing: bool = False


class CallGroup(CallKeys, kw_only=True):
    """Alike calls. A sum is None where no call had the figure."""

    attempts: int
    input_tokens: int | None
    output_tokens: int | None
    cache_read_tokens: int | None
    cache_write_tokens: int | None
    reasoning_tokens: int | None
    cost_usd: float | None
    call_ms: float | None
    backoff_ms: float | None
    estimated_input_tokens: float | None
    estimated_output_tokens: float | None
    estimated_cost_usd: float | None
    catalog_tokens: int | None
    system_tokens: int | None
    history_tokens: int | None
    tool_result_tokens: int | None
    agent_message_tokens: int | None
    new_input_tokens: int | None
    media_tokens: int | None
    earliest_s: float
    latest_s: float
    example_turn_id: str | None

    @property
    def has_prompt(self) -> bool:
        """Whether the simulator can replay them."""
        return not self.embedding and self.input_tokens is not None


Condition = Callable[[CallGroup], object]

_WORTH_FIXING = 0.02
_KEYS = CallKeys.__struct_fields__[1:]
_BILLED_GAPS = "gap_events WHERE starts_with(reason, 'billed_')"
_EXTREMES = {"earliest_s": "min", "latest_s": "max", "example_turn_id": "max"}
_MEASURES = ", ".join(
    f"{_EXTREMES.get(name, 'sum')}({name}) AS {name}" for name in CallGroup.__struct_fields__[len(_KEYS) + 1 :]
)


class Summary:
    """Each part is read once, when a topic first asks for it."""

    def __init__(self, store: Store) -> None:
        self.filter, self.grouping = store.filter, store.grouping
        self.grouped = store  # for queries that read `group_key`, which may have to go back to the facts
        self.store = store.where(store.filter, Grouping())
        self.most_replayed: int | None = None  # calls, where more time may be taken than a report has

    @cached_property
    def calls(self) -> list[CallGroup]:
        return _call_groups(self.store, _KEYS)

    @cached_property
    def totals(self) -> Row:
        """The cost is also a lower bound where something was billed that no call tells of."""
        totals, store = _sums(self.calls), self.store
        uncounted = store.has("gap") and not self.is_one_conversation and store.any(_BILLED_GAPS)
        return totals | {"cost_missing": True} if uncounted or store.damaged else totals

    @cached_property
    def savings(self) -> Savings:
        groups = [group for group in self.calls if group.has_prompt]
        [row] = self.store.query("SELECT coalesce(sum(counted_calls), 0) AS calls FROM cache_groups")
        return Savings(self.store, row["calls"], added(groups, "cost_usd"), self.most_replayed)

    def is_worth(self, usd: float | None, tokens: float = 0) -> bool:
        """Whether it is enough for a finding: by its share of the money or, where that is unknown, of the input."""
        part, whole = (tokens, self.totals["input_tokens"]) if usd is None else (usd, self.totals["cost_usd"])
        return part > 0 and part >= _WORTH_FIXING * (whole or 0)

    @cached_property
    def turn_counts(self) -> Row:
        """`turns` counts the outermost, and `nested_too` all."""
        [row] = self.store.query("""
            SELECT coalesce(sum(CASE WHEN outermost THEN turns END), 0) AS turns, coalesce(sum(turns), 0) AS nested_too
            FROM turn_groups
        """)
        return row

    @cached_property
    def unnarrowed(self) -> "Summary":
        """The same slices, without the part of the filter that picks among the rows of a stored roll-up."""
        wider = self.filter if self.filter.needs_facts else replace(self.filter, agent=None, model=None)
        return self if wider == self.filter else Summary(self.store.where(wider))

    @property
    def is_one_conversation(self) -> bool:
        """One turn or session says nothing of what is usual."""
        return bool(self.filter.turn or self.filter.session)

    def any(self, condition: Condition) -> bool:
        return any(map(condition, self.calls))

    def sums(self, where: Condition) -> Row:
        return _sums([group for group in self.calls if where(group)])

    def sums_by(self, *keys: str, where: Condition = bool) -> list[Row]:
        """One row for each value of the keys, the costliest first."""
        return _sums_by(filter(where, self.calls), keys)

    def sums_by_group(self) -> list[Row]:
        keys = ("group_key", "embedding", "is_repeat", "usage_missing", "cost_missing")
        return _sums_by(_call_groups(self.grouped, keys), keys[:1])


def added(groups: Iterable[CallGroup], name: str) -> Any:
    """As SQL sums: None if there is nothing to add."""
    values = [value for value in map(attrgetter(name), groups) if value is not None]
    return sum(values) if values else None


def _call_groups(store: Store, keys: tuple[str, ...]) -> list[CallGroup]:
    named = ", ".join(keys)
    return [CallGroup(**row) for row in store.query(f"SELECT {named}, {_MEASURES} FROM call_groups GROUP BY {named}")]


def _sums_by(groups: Iterable[CallGroup], keys: tuple[str, ...]) -> list[Row]:
    alike: dict[tuple[Any, ...], list[CallGroup]] = {}
    for group in groups:
        alike.setdefault(tuple(getattr(group, key) for key in keys), []).append(group)
    in_order = sorted(alike, key=lambda values: [(value is None, value) for value in values])
    rows = [dict(zip(keys, values, strict=True)) | _sums(alike[values]) for values in in_order]
    return sorted(rows, key=lambda row: (-(row["cost_usd"] or 0), -row["calls"]))


def _sums(groups: list[CallGroup]) -> Row:
    usage_missing = any(group.usage_missing for group in groups)
    cost_missing = any(group.cost_missing for group in groups)
    call_ms, backoff_ms = added(groups, "call_ms"), added(groups, "backoff_ms") or 0.0
    return {
        "calls": sum(group.attempts for group in groups if not group.embedding),
        "embeddings": sum(group.attempts for group in groups if group.embedding),
        "repeats": sum(group.attempts for group in groups if group.is_repeat),
        # With nothing to add, a total is zero, or unknown if something is missing.
        "input_tokens": added(groups, "input_tokens") or (None if usage_missing else 0),
        "output_tokens": added(groups, "output_tokens") or (None if usage_missing else 0),
        **{name: added(groups, name) for name in ("cache_read_tokens", "cache_write_tokens", "reasoning_tokens")},
        "cost_usd": round(cost, 9) if (cost := added(groups, "cost_usd")) else None if cost_missing else 0.0,
        "time_ms": None if groups and call_ms is None else round((call_ms or 0) + backoff_ms, 2),
        "backoff_ms": round(backoff_ms, 2),
        "usage_missing": usage_missing,
        "cost_missing": cost_missing,
        "input_known": not (groups and all(group.usage_missing for group in groups)),
        "example_turn_id": max((group.example_turn_id for group in groups if group.example_turn_id), default=None),
    }
