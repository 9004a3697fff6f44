"""What Prometheus is told: sums over all that is stored, by day, under a bounded set of labels."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from turnmeter.report import Row
from turnmeter.store import Filter, Store
from turnmeter.store.sql import literal

MOST_NAMES = 25  # for each label whose values are the user's
OTHER, NONE = "(other)", "(none)"
IDLE_S = 300  # a turn with no end event is over after this long without a call

_LONGEST_CALL_S = 3600
_LONGEST_NAME = 120
_NAMED = ("model", "agent", "turn_name")


class Metric(NamedTuple):
    help: str
    labels: tuple[str, ...] = ()
    bounds: tuple[float, ...] = ()  # a histogram's


METRICS = {
    "calls": Metric("Attempts sent to a model.", ("model", "cause", "outcome")),
    "tokens": Metric("Tokens as the provider counted them. Input includes cache_read.", ("model", "kind")),
    "cost_usd": Metric("Known cost, in US dollars.", ("model", "agent")),
    "unknown_cost_calls": Metric("Calls whose cost is wholly or partly unknown.", ("model",)),
    "turn_calls": Metric("Calls per finished turn.", ("turn_name",), (1, 2, 3, 4, 5, 7, 10, 15, 20, 50, 100, 500)),
    "turn_tokens": Metric(
        "Tokens, in and out, per finished turn.", ("turn_name",), (1e3, 3e3, 1e4, 2e4, 5e4, 1e5, 2e5, 5e5, 1e6, 1e7)
    ),
    "first_token_seconds": Metric(
        "Time to a stream's first output.", ("model",), (0.1, 0.2, 0.3, 0.5, 0.8, 1.2, 2, 3, 5, 10, 30)
    ),
    "budget_breaches": Metric("Times that a turn reached a budget.", ("limit", "action")),
    "lost_events": Metric("Events that turnmeter could not record or read."),
    "unobserved_requests": Metric("Model requests that turnmeter knew of and could not see."),
}


class Series(NamedTuple):
    metric: str
    labels: tuple[str, ...] = ()
    part: str = ""  # of a histogram: "sum", or a bucket's upper bound


Sums = dict[Series, dict[int, float]]  # by day since the Unix epoch

_DAY = "CAST(floor(started_s / 86400) AS BIGINT)"


def sums_by_day(store: Store, known: Collection[Series], now_s: float) -> Sums:
    """Names in the `known` series keep their place, and new ones take what places are left."""
    sums: Sums = {}
    for series, day, value in _amounts(store, known, now_s):
        days = sums.setdefault(series, {})
        days[day] = round(days.get(day, 0) + float(value or 0), 9)
    return sums


def _amounts(store: Store, known: Collection[Series], now_s: float) -> Iterator[tuple[Series, int, float | None]]:
    names = {label: _bounded(store, label, known) for label in _NAMED}
    for row in _calls(store, names):
        model, day = row["model_name"], row["day"]
        if not row["embedding"]:
            yield Series("calls", (model, row["cause"] or NONE, row["outcome"])), day, row["calls"]
        for kind in ("input", "output", "cache_read"):
            yield Series("tokens", (model, kind)), day, row[f"{kind}_tokens"]
        yield Series("cost_usd", (model, row["agent_name"])), day, row["cost_usd"]
        yield Series("unknown_cost_calls", (model,)), day, row["unknown_cost_calls"]
    for row in _first_tokens(store, names):
        yield from _histogram("first_token_seconds", row["name"], row)
    for row in _turns(store, names, now_s):
        for metric in ("turn_calls", "turn_tokens"):
            yield from _histogram(metric, row["name"], row)

    # These stand at zero from the start, or an alert would miss their first rise.
    for limit in ("calls", "tokens", "usd", "seconds"):
        for action in ("stopped", "alerted"):
            yield Series("budget_breaches", (limit, action)), 0, 0
    yield Series("lost_events"), 0, 0
    yield Series("unobserved_requests"), 0, 0
    for row in store.query(
        f'SELECT {_DAY} AS day, "limit", stopped, count(*) AS times FROM breach_events GROUP BY 1, 2, 3'
    ):
        action = "stopped" if row["stopped"] else "alerted"
        yield Series("budget_breaches", (row["limit"], action)), row["day"], row["times"]
    for row in store.query(
        f"SELECT {_DAY} AS day, kind, sum(\"count\") AS times FROM gap_events WHERE reason <> 'empty_run' GROUP BY 1, 2"
    ):
        yield Series("lost_events" if row["kind"] == "lost" else "unobserved_requests"), row["day"], row["times"]


def _bounded(store: Store, label: str, known: Collection[Series]) -> str:
    """The label's value in SQL."""
    pairs = (pair for series in known for pair in zip(METRICS[series.metric].labels, series.labels, strict=True))
    kept = sorted({value for key, value in pairs if key == label} - {OTHER, NONE})
    if len(kept) < MOST_NAMES:
        busiest = store.query(f"""
            SELECT {label} AS name FROM call_groups WHERE length({label}) BETWEEN 1 AND {_LONGEST_NAME}
            GROUP BY {label} ORDER BY sum(attempts) DESC, {label} LIMIT {MOST_NAMES}
        """)
        kept = list(dict.fromkeys([*kept, *(row["name"] for row in busiest)]))[:MOST_NAMES]
    names = literal(tuple(kept))
    return f"CASE WHEN {label} IS NULL THEN '{NONE}' WHEN {label} IN {names} THEN {label} ELSE '{OTHER}' END"


def _calls(store: Store, names: Mapping[str, str]) -> list[Row]:
    return store.query(f"""
        SELECT
            {_DAY} AS day, {names["model"]} AS model_name, {names["agent"]} AS agent_name, cause, outcome, embedding,
            sum(attempts) AS calls,
            sum(input_tokens) AS input_tokens,
            sum(output_tokens) AS output_tokens,
            sum(cache_read_tokens) AS cache_read_tokens,
            round(sum(cost_usd), 9) AS cost_usd,
            sum(CASE WHEN cost_missing THEN attempts END) AS unknown_cost_calls
        FROM (SELECT *, day_s AS started_s FROM call_groups)
        GROUP BY ALL
    """)


def _first_tokens(store: Store, names: Mapping[str, str]) -> list[Row]:
    buckets = _buckets("first_token_seconds", "first_token_ms / 1000", "first_token_ms / 1000", "1")
    return store.query(f"""
        SELECT {_DAY} AS day, {names["model"]} AS name, {buckets}
        FROM call_events WHERE first_token_ms IS NOT NULL GROUP BY 1, 2
    """)


def _turns(store: Store, names: Mapping[str, str], now_s: float) -> list[Row]:
    """Sums of all turns, and negative ones of those that are still going on.

    A turn that goes on after a pause stays in the sums, or it would be counted again at its next end.
    """

    def sums(rows: str) -> str:
        return f"""
            SELECT
                {_DAY} AS day, {names["turn_name"]} AS name,
                {_buckets("turn_calls", "calls", "calls * turns", "turns")},
                {_buckets("turn_tokens", "tokens_up_to", "tokens", "turns")}
            FROM ({rows}) AS sized
            GROUP BY 1, 2
        """

    going_on = f"""
        WITH pauses AS (
            SELECT root_turn_id, ended_s - lag(ended_s) OVER (PARTITION BY root_turn_id ORDER BY ended_s) AS pause_s
            FROM (
                SELECT root_turn_id, started_s + coalesce(duration_ms, 0) / 1000 AS ended_s
                FROM all_calls WHERE root_turn_id IN (SELECT * FROM selected_roots)
            ) AS ends
        )
        SELECT
            started_s, turn_name, calls, -1 AS turns,
            CASE WHEN NOT usage_missing THEN input_tokens + output_tokens END AS tokens_up_to, -tokens_up_to AS tokens
        FROM selected_turns
        WHERE parent_turn_id IS NULL AND NOT ended AND started_s + duration_ms / 1000 >= {literal(now_s - IDLE_S)}
            AND turn_id NOT IN (SELECT root_turn_id FROM pauses WHERE pause_s > {IDLE_S})
    """
    recent = store.where(Filter(since=now_s - IDLE_S - _LONGEST_CALL_S))
    return store.query(sums("SELECT *, day_s AS started_s FROM turn_sizes")) + recent.query(sums(going_on))


def _buckets(metric: str, value: str, amount: str, weight: str) -> str:
    limits = [f"{value} <= {bound}" for bound in METRICS[metric].bounds] + [f"{value} IS NOT NULL"]
    counts = [f"sum(CASE WHEN {limit} THEN {weight} ELSE 0 END) AS {metric}_{n}" for n, limit in enumerate(limits)]
    return ", ".join([*counts, f"round(sum({amount}), 6) AS {metric}_sum"])


def _histogram(metric: str, label: str, row: Row) -> Iterator[tuple[Series, int, float | None]]:
    for n, bound in enumerate([*(str(float(bound)) for bound in METRICS[metric].bounds), "+Inf"]):
        yield Series(metric, (label,), bound), row["day"], row[f"{metric}_{n}"]
    yield Series(metric, (label,), "sum"), row["day"], row[f"{metric}_sum"]
