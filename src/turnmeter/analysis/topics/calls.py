"""How many calls turns make, and why."""

from collections.abc import Iterator

from turnmeter.analysis.findings import layers
from turnmeter.analysis.sums import CALLS, COST, INPUT, OUTPUT, PREVIEW, sums_by
from turnmeter.analysis.topics.groups import counted_turns, group_table, spread
from turnmeter.report import Column, Table
from turnmeter.store import Store

_TIME = Column("time_ms", "time", "ms")


def tables(store: Store) -> Iterator[Table]:
    per_turn = store.query(f"""
        SELECT
            group_key, count(*) AS turns, sum(calls) AS calls, sum(repeats) AS repeats,
            {spread("calls", "calls")}
        FROM selected_turns
        WHERE {counted_turns(store)}
        GROUP BY group_key
        ORDER BY calls DESC, group_key
    """)
    columns = [Column("turns", "turns", "count"), CALLS, Column("repeats", "repeats", "count")]
    columns += [Column(f"{name}_calls", name, "count") for name in ("max", "p95", "median")]
    yield group_table(store, "calls_per_turn", "Calls per turn", columns, per_turn)

    causes = sorted(sums_by(store, "cause", where="NOT embedding"), key=lambda row: -row["calls"])
    calls = sum(row["calls"] for row in causes)
    columns = [Column("cause", "cause"), CALLS, Column("share", "share", "share"), INPUT, OUTPUT, _TIME, COST]
    yield Table("causes", "Why calls were made", columns, [row | {"share": row["calls"] / calls} for row in causes])

    repeats = sorted(sums_by(store, "cause", "layer", "provoked_by", where="is_repeat"), key=lambda row: -row["calls"])
    columns = [Column("cause", "cause"), Column("layer", "layer"), Column("provoked_by", "after", absent="cause")]
    rows = [row | {"layer": layers.name(row["layer"], row["cause"])} for row in repeats]
    yield Table("repeats", "Repeats", [*columns, CALLS, _TIME, COST], rows, preview=PREVIEW)
