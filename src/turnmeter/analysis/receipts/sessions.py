"""One session, turn by turn."""

from turnmeter.analysis import lists
from turnmeter.analysis.caveats import caveats
from turnmeter.analysis.spend import spend_tables
from turnmeter.analysis.summary import Summary
from turnmeter.analysis.sums import CALLS, COST, cost_text, tokens_text, total
from turnmeter.analysis.topics import findings
from turnmeter.errors import TurnmeterError
from turnmeter.report import Column, Report, Row, Table, counted, figure
from turnmeter.store import Filter, Grouping, Store

_EVENTS = {"cache_breaks": "cache break", "compactions": "compaction"}
_COLUMNS = [
    lists.TURN,
    Column("turn_name", "name"),
    CALLS,
    Column("peak_context_tokens", "context", "count", absent="turn_id"),
    lists.TIME,
    COST,
    Column("cumulative_usd", "so far", "usd", at_least="cumulative_missing"),
]


def of_session(store: Store, session_id: str) -> Summary:
    return Summary(store.where(Filter(session=session_id), Grouping()))


def session_receipt(summary: Summary) -> Report:
    session_id = summary.filter.session
    found = summary.store.query(
        "SELECT * REPLACE (round(cost_usd, 9) AS cost_usd) FROM sessions WHERE session_id = $id", {"id": session_id}
    )
    if not found:
        raise TurnmeterError(f"No call is in the session {session_id!r}. `turnmeter sessions` lists those with some.")
    session, turns = found[0], _turns(summary.store)
    extent = [
        counted(session["turns"], "turn"),
        counted(session["calls"], "call"),
        figure(session["duration_ms"], "ms"),
    ]
    tables = [
        Table("session", "Session", [], [session]),
        Table("turns", "", _COLUMNS, turns, aside="remarks"),
        *spend_tables(summary),
    ]
    return Report(
        title="  ".join(filter(None, [f"session {session_id}", session["agent"]])),
        summary=[
            "   ".join([*extent, cost_text(session), tokens_text(session)]),
            f"{figure(session['started_at'], 'time')} UTC",
            *_growth(turns),
        ],
        findings=findings(summary),
        tables=[table for table in tables if table.rows],
        notes=list(caveats(summary)),
        findings_last=True,
    )


def _turns(store: Store) -> list[Row]:
    """An outer turn may hold other sessions too, so the figures are of this one's calls."""
    spent = store.query(f"""
        SELECT
            root_turn_id AS turn_id, count(CASE WHEN NOT embedding THEN 1 END) AS calls,
            sum(input_tokens) AS input_tokens, sum(output_tokens) AS output_tokens,
            max(CASE WHEN NOT embedding THEN coalesce(context_tokens, input_tokens) END) AS peak_context_tokens,
            round({total("cost_usd", "cost_missing")}, 9) AS cost_usd,
            bool_or(cost_missing) AS cost_missing, count(lost_tokens) AS cache_breaks,
            count(CASE WHEN cut_id = event_id THEN 1 END) AS compactions
        FROM selected_calls GROUP BY root_turn_id
    """)
    by_turn = {row["turn_id"]: row for row in spent}
    rows, so_far_usd, missing = lists.turn_rows(store, "parent_turn_id IS NULL", "started_s"), 0.0, False
    for row in rows:
        row |= by_turn.get(row["turn_id"], {})
        so_far_usd, missing = so_far_usd + (row["cost_usd"] or 0), missing or row["cost_missing"]
        row |= {"cumulative_usd": round(so_far_usd, 9) or (None if missing else 0), "cumulative_missing": missing}
        row["remarks"] = [counted(row[key], noun) for key, noun in _EVENTS.items() if row.get(key)]
        row["remarks"] += [] if row["ending"] in (None, "returned") else [row["ending"]]
    return rows


def _growth(turns: list[Row]) -> list[str]:
    sized = [turn for turn in turns if turn["peak_context_tokens"]]
    if len(sized) < 2:
        return []
    first, last = sized[0], sized[-1]
    grew = f"the context went from {first['peak_context_tokens']:,} to {last['peak_context_tokens']:,} tokens"
    if first["cost_usd"] and last["cost_usd"]:
        grew += f", and a turn's cost from {cost_text(first)} to {cost_text(last)}"
    return [f"From the first turn to the last, {grew}."]
