"""Turns side by side."""

from turnmeter.analysis.sums import CALLS, COST
from turnmeter.report import Column, Finding, Table
from turnmeter.store import Store

_KINDS = {"loop": "loop", "long_turn": "long turn", "runaway_context": "runaway context"}
_MOST_POINTS = 1000
_LATEST = 8
_TURN = Column("turn_id", "turn")


def calls_against_tokens(store: Store, findings: list[Finding]) -> Table:
    """One turn stands for all that would be drawn on top of it. Those that a finding names stand for themselves."""
    kinds = {turn_id: _KINDS[each.rule] for each in findings if each.rule in _KINDS for turn_id in each.turn_ids}
    rows = store.query(
        f"""
        WITH sized AS (
            SELECT turn_id, calls, input_tokens + output_tokens AS tokens, usage_missing
            FROM selected_turns
            WHERE calls > 0 AND input_tokens + output_tokens > 0
        ),
        points AS (
            SELECT max(turn_id) AS turn_id, count(*) AS turns
            FROM sized
            GROUP BY floor(ln(calls) * 12), floor(ln(tokens) * 6), CASE WHEN turn_id IN $named THEN turn_id ELSE '' END
        )
        SELECT sized.turn_id AS turn_id, calls, tokens, usage_missing, turns
        FROM sized JOIN points ON points.turn_id = sized.turn_id
        ORDER BY sized.turn_id IN $named DESC, tokens DESC, sized.turn_id
        LIMIT {_MOST_POINTS}
        """,
        {"named": (*kinds, "")},
    )
    columns = [CALLS, Column("tokens", "tokens", "count", "usage_missing"), Column("turns", "turns alike", "count")]
    return Table(
        "calls_against_tokens",
        "Calls against tokens, per turn",
        [Column("kind", "kind"), _TURN, *columns],
        [row | {"kind": kinds.get(row["turn_id"], "turn")} for row in rows],
        "Loops lie to the right, and runaway contexts above. A larger dot stands for more turns."
        + " The turns with the fewest tokens are left out." * (len(rows) == _MOST_POINTS),
    )


def latest(store: Store) -> Table:
    rows = store.query(f"""
        SELECT
            turn_id, coalesce(turn_name, '(inferred)') AS turn_name, agent, started_at, calls, repeats, duration_ms,
            round(cost_usd, 9) AS cost_usd, cost_missing
        FROM selected_turns
        WHERE parent_turn_id IS NULL
        ORDER BY started_at DESC, turn_id
        LIMIT {_LATEST}
    """)
    columns = [_TURN, Column("turn_name", "name"), Column("agent", "agent", absent="turn_id")]
    columns += [Column("started_at", "began (UTC)", "time"), CALLS, Column("repeats", "repeats", "count")]
    return Table("latest_turns", "The latest turns", [*columns, Column("duration_ms", "time", "ms"), COST], rows)
