"""A month's bill for each tenant, from the recorded calls."""

from dataclasses import replace
from datetime import UTC, datetime

from turnmeter.analysis.gaps import gaps
from turnmeter.analysis.groups import check_labels
from turnmeter.analysis.summary import Summary
from turnmeter.budgets.keys import Key
from turnmeter.errors import TurnmeterError
from turnmeter.report import Column, Report, Row, Table, counted, figure
from turnmeter.store import Store
from turnmeter.store.filter import GROUP_SEPARATOR

_FIGURES = [
    Column("turns", "turns", "count"),
    Column("calls", "calls", "count"),
    Column("input_tokens", "in", "count", "usage_missing"),
    Column("cache_read_tokens", "cached", "count"),
    Column("output_tokens", "out", "count", "usage_missing"),
    Column("cost_usd", "cost", "usd", "cost_missing"),
]


def statement(store: Store, month: str) -> Report:
    """`month` is such as 2026-03, in UTC. There is a row for each group of the store's grouping."""
    start = int(datetime.strptime(month, "%Y-%m").replace(tzinfo=UTC).timestamp())
    end = Key("all", "", "month", start).resets_at() or start
    asked, grouping = store.filter, store.grouping
    check_labels(store, grouping.labels)
    store = store.where(
        replace(asked, since=max(start, asked.since or 0), until=min(end, asked.until or end)), grouping
    )
    sums = store.query(f"""
        SELECT
            group_key, count(DISTINCT root_turn_id) AS turns, count(CASE WHEN NOT embedding THEN 1 END) AS calls,
            coalesce(sum(input_tokens), 0) AS input_tokens, coalesce(sum(cache_read_tokens), 0) AS cache_read_tokens,
            coalesce(sum(output_tokens), 0) AS output_tokens, round(coalesce(sum(cost_usd), 0), 9) AS cost_usd,
            bool_or(usage_missing) AS usage_missing, bool_or(cost_missing) AS cost_missing
        FROM (
            SELECT
                {grouping.expression()} AS group_key, root_turn_id, embedding, input_tokens, cache_read_tokens,
                output_tokens, cost_usd, usage_missing, cost_missing
            FROM selected_calls
        ) AS placed
        GROUP BY group_key
        ORDER BY group_key
    """)
    if not sums:
        raise TurnmeterError(f"No call was recorded in {month}{' under these filters' * bool(asked)}.")
    doubts, keys = list(gaps(Summary(store))), grouping.keys
    rows: list[Row] = [
        {"month": month}
        | dict(zip(keys, row.pop("group_key").split(GROUP_SEPARATOR, len(keys) - 1), strict=True))
        | row
        | {"cost_missing": bool(row["cost_missing"] or doubts)}
        for row in sums
    ]
    total = figure(sum(row["cost_usd"] for row in rows), "usd", at_least=any(row["cost_missing"] for row in rows))
    return Report(
        title=f"Statement for {month} (UTC)",
        summary=[counted(sum(row["calls"] for row in rows), "call"), total],
        findings=doubts,
        tables=[Table("statement", "", [*map(Column, keys, grouping.names), *_FIGURES], rows)],
    )
