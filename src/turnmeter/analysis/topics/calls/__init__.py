"""How many calls turns make, and why."""

from collections.abc import Iterator

from turnmeter.analysis import percentiles
from turnmeter.analysis.flagged import MOST_MARKED
from turnmeter.analysis.groups import counted_turns, group_table
from turnmeter.analysis.summary import Summary
from turnmeter.analysis.sums import CALLS, COST, INPUT, OUTPUT, PREVIEW
from turnmeter.analysis.topics.calls import layers, outliers, repeats
from turnmeter.report import Column, Table

RULES = (repeats.reasks, repeats.retries, repeats.rejections, outliers.loops, outliers.unusual)

_TIME = Column("time_ms", "time", "ms")
_MOST_POINTS = 1000


def tables(summary: Summary) -> Iterator[Table]:
    counted = counted_turns(summary)
    per_turn = summary.grouped.query(f"""
        SELECT group_key, turns, calls, repeats, max_calls, p95_calls, median_calls
        FROM (
            SELECT group_key, sum(turns) AS turns, sum(calls) AS calls, sum(repeats) AS repeats
            FROM turn_groups WHERE {counted} GROUP BY group_key
        ) JOIN ({percentiles.of_turns(summary, "group_key", counted, calls="BIGINT")}) USING (group_key)
        ORDER BY calls DESC, group_key
    """)
    columns = [Column("turns", "turns", "count"), CALLS, Column("repeats", "repeats", "count")]
    columns += [Column(f"{name}_calls", name, "count") for name in ("max", "p95", "median")]
    yield group_table(summary, "calls_per_turn", "Calls per turn", columns, per_turn)

    causes = sorted(summary.sums_by("cause", where=lambda call: not call.embedding), key=lambda row: -row["calls"])
    calls = sum(row["calls"] for row in causes)
    columns = [Column("cause", "cause"), CALLS, Column("share", "share", "share"), INPUT, OUTPUT, _TIME, COST]
    yield Table("causes", "Why calls were made", columns, [row | {"share": row["calls"] / calls} for row in causes])

    repeated = summary.sums_by("cause", "layer", "provoked_by", where=lambda call: call.is_repeat)
    repeated.sort(key=lambda row: -row["calls"])
    columns = [Column("cause", "cause"), Column("layer", "layer"), Column("provoked_by", "after", absent="cause")]
    rows = [row | {"layer": layers.name(row["layer"], row["cause"])} for row in repeated]
    yield Table("repeats", "Repeats", [*columns, CALLS, _TIME, COST], rows, preview=PREVIEW)


def charts(summary: Summary) -> Iterator[Table]:
    """One turn stands for all that would be drawn on top of it. Those that ran away stand for themselves."""
    found = outliers.by_kind(summary)
    kinds = {turn_id: kind for kind, flagged in found.items() for turn_id in flagged.marked}
    rows = summary.store.query(
        f"""
        WITH points AS (
            SELECT x, y, turn_id, calls, tokens, usage_missing, turns FROM turn_points
            UNION ALL BY NAME
            SELECT x, y, -1 AS turns FROM notable_turns WHERE turn_id IN $named
        )
        SELECT turn_id, calls, input_tokens + output_tokens AS tokens, usage_missing, 1 AS turns, true AS named
        FROM notable_turns WHERE turn_id IN $named AND x + y IS NOT NULL
        UNION ALL
        SELECT
            max(turn_id), arg_max(calls, turn_id), arg_max(tokens, turn_id), arg_max(usage_missing, turn_id),
            sum(turns), false
        FROM points GROUP BY x, y HAVING sum(turns) > 0
        ORDER BY named DESC, tokens DESC, turn_id
        LIMIT {_MOST_POINTS}
        """,
        {"named": (*kinds, "")},
    )
    for row in rows:
        # A dot's own turn may be one that is marked, and so no longer among those that it stands for.
        row |= {"kind": kinds[row["turn_id"]] if row["named"] else "turn", "like": row["turn_id"]}
        row["turn_id"] = row["turn_id"] if row["named"] or row["turn_id"] not in kinds else None
    columns = [CALLS, Column("tokens", "tokens", "count", "usage_missing"), Column("turns", "turns alike", "count")]
    yield Table(
        "calls_against_tokens",
        "Calls against tokens, per turn",
        [Column("kind", "kind"), Column("turn_id", "turn", absent="like"), *columns],
        rows,
        "Loops lie to the right, and runaway contexts above. A larger dot stands for more turns."
        + f" The worst {MOST_MARKED} of each kind are marked."
        * any(each.turns > MOST_MARKED for each in found.values())
        + " The turns with the fewest tokens are left out." * (len(rows) == _MOST_POINTS),
    )
