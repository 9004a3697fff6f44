"""Why turns and calls ended, and the caps that they hit."""

from collections.abc import Iterator

from turnmeter.analysis.sums import CALLS, PREVIEW, sums_by
from turnmeter.analysis.topics.groups import counted_turns, group_table
from turnmeter.report import Column, Table
from turnmeter.store import Store


def tables(store: Store) -> Iterator[Table]:
    endings = store.query(f"""
        SELECT group_key, ending, last_result, count(*) AS turns
        FROM turn_endings
        WHERE {counted_turns(store)}
        GROUP BY group_key, ending, last_result
        ORDER BY turns DESC, group_key, ending, last_result
    """)
    columns = [Column("ending", "ending", absent="turns"), Column("last_result", "last call", absent="turns")]
    yield group_table(store, "turn_endings", "How turns ended", [*columns, Column("turns", "turns", "count")], endings)

    results = sums_by(store, "outcome", "failure", "stop_reason", "output_cap", "capped", where="NOT embedding")
    rows = [
        row | {"reason": row["failure"] or row["stop_reason"], "uncapped": not row["capped"]}
        for row in sorted(results, key=lambda row: -row["calls"])
    ]
    columns = [Column("outcome", "outcome"), Column("reason", "reason", absent="outcome"), CALLS]
    if any(row["capped"] for row in rows):
        columns.append(Column("output_cap", "output cap", "count", absent="uncapped"))
    yield Table("call_endings", "How calls ended", columns, rows, preview=PREVIEW)
