"""Where the money goes."""

from collections.abc import Iterator

from turnmeter.analysis.sums import CACHED, CALLS, COST, INPUT, OUTPUT, PREVIEW, input_split, sums_by
from turnmeter.analysis.topics.groups import group_table
from turnmeter.report import Column, Table
from turnmeter.store import Store

_SPEND = [Column("requests", "calls", "count"), INPUT, CACHED, OUTPUT, COST]
_COSTLIEST = 5


def tables(store: Store) -> Iterator[Table]:
    for key in ("model", "agent", "group_key"):
        rows = [row | {"requests": row["calls"] + row["embeddings"]} for row in sums_by(store, key)]
        if key == "group_key":
            if store.grouping.by != "turn" or len(rows) > 1:
                yield group_table(store, "cost_by_group", f"Cost by {store.grouping.name}", _SPEND, rows)
        elif key != store.grouping.by and (key == "model" or len(rows) > 1):
            columns = [Column(key, key, absent="requests"), *_SPEND]
            yield Table(f"cost_by_{key}", f"Cost by {key}", columns, rows, preview=PREVIEW)

    columns = [Column("part", "part"), Column("tokens", "tokens", "count"), Column("share", "share", "share")]
    note = "Estimated: the provider's count, shared out by size."
    yield Table("input_split", "What the input was", columns, input_split(store), note)

    costliest = store.query(f"""
        SELECT
            turn_id, coalesce(turn_name, '(inferred)') AS turn_name, calls, input_tokens, output_tokens,
            round(cost_usd, 9) AS cost_usd, usage_missing, cost_missing
        FROM selected_turns
        WHERE parent_turn_id IS NULL AND cost_usd > 0
        ORDER BY round(cost_usd, 9) DESC, turn_id
        LIMIT {_COSTLIEST}
    """)
    if len(costliest) > 1:
        columns = [Column("turn_id", "turn"), Column("turn_name", "name"), CALLS, INPUT, OUTPUT, COST]
        yield Table("costliest_turns", "The costliest turns", columns, costliest)
