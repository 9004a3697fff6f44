"""Where the money goes."""

from collections.abc import Iterator
from datetime import UTC, datetime

from turnmeter.analysis import gaps
from turnmeter.analysis.groups import by_group, group_table
from turnmeter.analysis.spend import spend_tables
from turnmeter.analysis.summary import Summary
from turnmeter.analysis.sums import CACHED, CALLS, COST, INPUT, OUTPUT, PREVIEW, total
from turnmeter.analysis.topics import context
from turnmeter.analysis.topics.calls import outliers, repeats
from turnmeter.report import Column, Row, Table

# It also shows every other topic's findings that cost money.
RULES = (
    context.carried_results,
    context.long_sessions,
    repeats.reasks,
    outliers.unusual,
    gaps.missing_usage,
    gaps.unpriced_items,
)

_SPEND = [Column("requests", "calls", "count"), INPUT, CACHED, OUTPUT, COST]
_COSTLIEST = 5
_MOST_PERIODS = 60
_MOST_MODELS = 5
_PERIODS_S = {
    "second": 1,
    "10 seconds": 10,
    "minute": 60,
    "5 minutes": 300,
    "15 minutes": 900,
    "hour": 3600,
    "6 hours": 21_600,
    "day": 86_400,
    "week": 604_800,
}


def tables(summary: Summary) -> Iterator[Table]:
    yield from spend_tables(summary, "Where the money went")
    for key in ("model", "agent"):
        rows = _with_requests(summary.sums_by(key))
        if (key,) != summary.grouping.keys and (key == "model" or len(rows) > 1):
            columns = [Column(key, key, absent="requests"), *_SPEND]
            yield Table(f"cost_by_{key}", f"Cost by {key}", columns, rows, preview=PREVIEW)
    rows = _with_requests(summary.sums_by_group())
    if summary.grouping or len(rows) > 1:
        yield group_table(summary, "cost_by_group", f"Cost {by_group(summary)}", _SPEND, rows)

    costliest = summary.store.query(f"""
        SELECT
            turn_id, coalesce(turn_name, '(inferred)') AS turn_name, calls, input_tokens, output_tokens,
            round(cost_usd, 9) AS cost_usd, usage_missing, cost_missing
        FROM notable_turns
        WHERE parent_turn_id IS NULL AND cost_usd > 0
        ORDER BY round(cost_usd, 9) DESC, turn_id
        LIMIT {_COSTLIEST}
    """)
    if len(costliest) > 1:
        columns = [Column("turn_id", "turn"), Column("turn_name", "name"), CALLS, INPUT, OUTPUT, COST]
        yield Table("costliest_turns", "The costliest turns", columns, costliest)


def _with_requests(rows: list[Row]) -> list[Row]:
    return [row | {"requests": row["calls"] + row["embeddings"]} for row in rows]


def charts(summary: Summary) -> Iterator[Table]:
    """Cost by period and model. The rows add up to the total cost."""
    if not summary.totals["cost_usd"]:
        return
    span_s = max(group.latest_s for group in summary.calls) - min(group.earliest_s for group in summary.calls)
    name, period_s = _period(span_s)
    shift_s = 3 * _PERIODS_S["day"]  # weeks start on Monday, and the epoch was a Thursday
    costs = "SELECT hour_s AS started_s, model, calls, cost_usd, cost_missing FROM hourly_costs"
    if period_s < _PERIODS_S["hour"]:
        costs = "SELECT started_s, model, 1 AS calls, cost_usd, cost_missing FROM selected_calls"
    named = [row["model"] for row in summary.sums_by("model") if row["model"]][:_MOST_MODELS]
    rows = summary.store.query(
        f"""
        SELECT
            period_number, shown_model AS model, sum(calls) AS calls,
            round({total("cost_usd", "cost_missing")}, 9) AS cost_usd, bool_or(cost_missing) AS cost_missing
        FROM (
            SELECT
                floor((started_s + $shift_s) / $period_s) AS period_number,
                CASE WHEN model IN $named THEN model ELSE '(other)' END AS shown_model,
                calls, cost_usd, cost_missing
            FROM ({costs}) AS costs
        ) AS dated
        GROUP BY period_number, shown_model
        ORDER BY period_number, shown_model
        """,
        {"period_s": period_s, "shift_s": shift_s, "named": tuple(named)},
    )
    ranks = {model: rank for rank, model in enumerate(named)}
    for row in rows:
        row["period"] = datetime.fromtimestamp(row.pop("period_number") * period_s - shift_s, UTC)
        row |= {"period_ms": period_s * 1000, "rank": ranks.get(row["model"], _MOST_MODELS)}
    lower = " Calls of unknown cost are left out." if summary.totals["cost_missing"] else ""
    columns = [Column("period", "from (UTC)", "time"), Column("model", "model"), CALLS, COST]
    yield Table("cost_over_time", "Cost over time", columns, rows, f"Per {name}, in UTC.{lower}")


def _period(span_s: float) -> tuple[str, int]:
    for name, seconds in _PERIODS_S.items():
        if span_s < seconds * _MOST_PERIODS:
            return name, seconds
    weeks = int(span_s // (_PERIODS_S["week"] * _MOST_PERIODS)) + 1
    return f"{weeks} weeks", weeks * _PERIODS_S["week"]
