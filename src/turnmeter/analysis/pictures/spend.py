"""What was spent: in all, and over time."""

from datetime import UTC, datetime

from turnmeter.analysis.sums import CALLS, COST, INPUT, OUTPUT, sums_by, total
from turnmeter.report import Column, Row, Table
from turnmeter.store import Store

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


def headline(totals: Row, extent: Column) -> Table:
    columns = [COST, extent, CALLS, Column("repeats", "repeats", "count")]
    columns += [Column(each.key, f"tokens {each.label}", "count", each.at_least) for each in (INPUT, OUTPUT)]
    return Table("headline", "Totals", columns, [totals])


def cost_over_time(store: Store, totals: Row) -> Table:
    """By period and model. The rows add up to the total cost."""
    columns = [Column("period", "from (UTC)", "time"), Column("model", "model"), CALLS, COST]
    if not totals["cost_usd"]:
        return Table("cost_over_time", "Cost over time", columns, [])
    name, period_s = _period(totals["latest_s"] - totals["earliest_s"])
    named = [row["model"] for row in sums_by(store, "model") if row["model"]][:_MOST_MODELS]
    rows = store.query(
        f"""
        SELECT
            period_number, shown_model AS model, count(*) AS calls,
            round({total("cost_usd", "cost_missing")}, 9) AS cost_usd, bool_or(cost_missing) AS cost_missing
        FROM (
            SELECT
                floor(started_s / $period_s) AS period_number,
                CASE WHEN model IN $named THEN model ELSE '(other)' END AS shown_model,
                cost_usd, cost_missing
            FROM selected_calls
        ) AS dated
        GROUP BY period_number, shown_model
        ORDER BY period_number, shown_model
        """,
        {"period_s": period_s, "named": tuple(named)},
    )
    ranks = {model: rank for rank, model in enumerate(named)}
    for row in rows:
        row["period"] = datetime.fromtimestamp(row.pop("period_number") * period_s, UTC)
        row |= {"period_ms": period_s * 1000, "rank": ranks.get(row["model"], _MOST_MODELS)}
    lower = " Calls of unknown cost are left out." if totals["cost_missing"] else ""
    return Table("cost_over_time", "Cost over time", columns, rows, f"Per {name}, in UTC.{lower}")


def _period(span_s: float) -> tuple[str, int]:
    for name, seconds in _PERIODS_S.items():
        if span_s < seconds * _MOST_PERIODS:
            return name, seconds
    weeks = int(span_s // (_PERIODS_S["week"] * _MOST_PERIODS)) + 1
    return f"{weeks} weeks", weeks * _PERIODS_S["week"]
