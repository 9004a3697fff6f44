"""Turns and sessions, one a row."""

from turnmeter.analysis.gaps import gaps
from turnmeter.analysis.overview import nothing_found, summarise
from turnmeter.analysis.summary import Summary
from turnmeter.analysis.sums import CALLS, COST
from turnmeter.analysis.topics.stops import ending
from turnmeter.report import Column, Report, Row, Table, counted
from turnmeter.store import Store

SORTS = {
    "start": ("started_at", "the latest"),
    "cost": ("round(cost_usd, 9)", "the costliest"),
    "time": ("duration_ms", "the longest"),
    "calls": ("calls", "those with most calls"),
}

TURN = Column("turn_id", "turn")
BEGAN = Column("started_at", "began (UTC)", "time")
ENDED = Column("ended_as", "ended", absent="started_at")
TIME = Column("duration_ms", "time", "ms")

_LATEST = 8  # as many as `notable_turns` has
_TROUBLED = 5  # and `troubled_turns`
_OF_TROUBLE = [TURN, Column("turn_name", "name"), ENDED, BEGAN, CALLS, TIME, COST]
_OF_TURN = """
    turn_id, coalesce(turn_name, '(inferred)') AS turn_name, agent, started_at, calls, repeats, duration_ms,
    round(cost_usd, 9) AS cost_usd, cost_missing
"""


def turns(store: Store, sort: str, limit: int | None) -> Report:
    """The outermost turns that hold something which passes the filter."""
    count = summarise(store).turn_counts["turns"]
    rows = turn_rows(store, "parent_turn_id IS NULL", f"{SORTS[sort][0]} DESC NULLS LAST", limit)
    for row in rows:
        row["remarks"] = [] if row["ending"] in (None, "returned") else [row["ending"]]
    columns = [TURN, Column("turn_name", "name"), BEGAN, CALLS, TIME, COST]
    return _listing(store, Table("turns", "", columns, rows, aside="remarks"), "turn", count, sort)


def sessions(store: Store, sort: str, limit: int | None) -> Report:
    """A session's figures are of the calls that pass the filter."""
    rows = store.query(f"""
        SELECT * REPLACE (round(cost_usd, 9) AS cost_usd), count(*) OVER () AS sessions FROM sessions
        ORDER BY {SORTS[sort][0]} DESC NULLS LAST, session_id {_limit(limit)}
    """)
    count = max((row.pop("sessions") for row in rows), default=0)
    columns = [Column("session_id", "session"), BEGAN, Column("turns", "turns", "count"), CALLS, TIME, COST]
    return _listing(store, Table("sessions", "", columns, rows), "session", count, sort)


def turn_rows(store: Store, where: str, order: str, limit: int | None = None) -> list[Row]:
    rows = store.query(f"""
        SELECT
            {_OF_TURN}, session_id, run_id, model, labels, input_tokens, output_tokens, peak_context_tokens,
            usage_missing, last_result, last_failed, inferred, ended, error_type, budget
        FROM selected_turns WHERE {where}
        ORDER BY {order}, turn_id {_limit(limit)}
    """)
    return list(map(_with_ending, rows))


def slowest_turns(summary: Summary) -> Table:
    return Table(
        "slowest_turns", "The slowest turns", _OF_TROUBLE, _troubled(summary, "duration_ms > 0", "duration_ms")
    )


def failed_turns(summary: Summary) -> Table:
    rows = _troubled(summary, "troubled", "started_s")
    return Table("failed_turns", "The latest turns that did not end well", _OF_TROUBLE, rows)


def _troubled(summary: Summary, where: str, order: str) -> list[Row]:
    rows = summary.store.query(f"""
        SELECT * EXCLUDE (slice, mix)
            REPLACE (round(cost_usd, 9) AS cost_usd, coalesce(turn_name, '(inferred)') AS turn_name)
        FROM troubled_turns WHERE {where} ORDER BY {order} DESC, turn_id LIMIT {_TROUBLED}
    """)
    return list(map(_with_ending, rows))


def _with_ending(turn: Row) -> Row:
    turn["ending"] = ending(turn)
    has_failed = turn["last_failed"] or turn["ending"] not in (None, "returned")
    return turn | {"ended_as": _outcome(turn), "has_failed": has_failed}


def _outcome(turn: Row) -> str | None:
    """How it ended or, where that is not known or hides a failure, how its last call did."""
    last = turn["last_result"] and f"last call{'' if turn['last_failed'] else ':'} {turn['last_result']}"
    return (
        f"returned, {last}" if turn["ending"] == "returned" and turn["last_failed"] else turn["ending"] or last or None
    )


def latest_turns(summary: Summary) -> Table:
    rows = summary.store.query(
        f"SELECT {_OF_TURN} FROM notable_turns WHERE parent_turn_id IS NULL"
        f" ORDER BY started_at DESC, turn_id LIMIT {_LATEST}"
    )
    columns = [TURN, Column("turn_name", "name"), Column("agent", "agent", absent="turn_id"), BEGAN, CALLS]
    return Table(
        "latest_turns", "The latest turns", [*columns, Column("repeats", "repeats", "count"), TIME, COST], rows
    )


def _limit(limit: int | None) -> str:
    return "" if limit is None else f"LIMIT {min(limit, 10**15)}"


def _listing(store: Store, table: Table, noun: str, count: int, sort: str) -> Report:
    if store.is_empty():
        raise nothing_found(store)
    more = [f"{count - len(table.rows):,} more are not shown; raise --limit."] if count > len(table.rows) else []
    first = [f"A receipt:  turnmeter show {table.rows[0][f'{noun}_id']}"] if table.rows else []
    title = f"{counted(count, noun)}, {SORTS[sort][1]} first"
    return Report(title=title, summary=doubts(store), tables=[table], notes=[*more, *first])


def doubts(store: Store) -> list[str]:
    """No row can show what was never recorded or cannot be read."""
    titles = dict.fromkeys(gap.title for gap in gaps(Summary(store)))
    return [f"{'. '.join(titles)}. Any figure here may be too low."] if titles else []
