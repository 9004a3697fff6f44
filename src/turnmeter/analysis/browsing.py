"""Turns and sessions, a page at a time."""

from collections.abc import Iterator, Mapping
from math import ceil
from typing import NamedTuple

from turnmeter.analysis import lists
from turnmeter.analysis.overview import nothing_found
from turnmeter.analysis.summary import Summary
from turnmeter.analysis.sums import CALLS, COST
from turnmeter.analysis.topics.stops import ending
from turnmeter.errors import TurnmeterError
from turnmeter.report import Column, Report, Row, Table, counted
from turnmeter.store import Filter, Grouping, Store
from turnmeter.store.filter import GROUP_SEPARATOR, NONE
from turnmeter.store.sql import bind, literal

PAGE_ROWS = 50

# What a list of turns may be narrowed by, beyond the filter: the words for it, and its condition.
_OF_TURNS = {
    "name": ("named", f"{Grouping().expression()} = $value"),
    "group": ("in group", f"replace(group_key, {literal(GROUP_SEPARATOR)}, ' / ') = $value"),
    "session": ("in session", "session_id = $value"),
    "last": ("last call", f"coalesce(last_result, '{NONE}') = $value"),
    "like": ("sized like", "x * 1000 + y IN (SELECT x * 1000 + y FROM selected_turns WHERE turn_id = $value)"),
}
_OF_CALLS = {
    "cause": ("a call's cause", f"coalesce(cause, '{NONE}') = $value"),
    "after": ("a repeat after", f"coalesce(provoked_by, '{NONE}') = $value"),
    "outcome": ("a call's outcome", "outcome = $value"),
    "reason": ("a call ended with", f"coalesce(failure, stop_reason, '{NONE}') = $value"),
}
_OF_MESSAGES = {"from": ("a message from", "sender = $value"), "to": ("a message to", "recipient = $value")}
PICKS = {"ending": "ending", "tool": "used"} | {
    key: words for key, (words, _) in (_OF_TURNS | _OF_CALLS | _OF_MESSAGES).items()
}

_ENDS = ("budget", "error_type", "ended", "inferred")
_AGENT = Column("agent", "agent", absent="started_at")
_SESSION = Column("session_id", "session")


class Place(NamedTuple):
    """Which page of a list, in which order."""

    sort: str = "start"
    ascending: bool = False
    page: int = 1

    def clauses(self, id: str) -> str:
        order = f"{lists.SORTS[self.sort][0]} {'ASC' if self.ascending else 'DESC'} NULLS LAST, {id}"
        return f"ORDER BY {order} LIMIT {PAGE_ROWS} OFFSET {(self.page - 1) * PAGE_ROWS}"


def turns(store: Store, place: Place, picks: Mapping[str, str]) -> Report:
    """A nested turn is listed only where it is picked by its own name, size or ending."""
    endings = _endings(store.where(Filter(), Grouping()))
    nested = "turn" in store.grouping.keys if "group" in picks else picks.keys() & {"name", "like", "ending"}
    conditions = [*_conditions(store, picks, endings), *["parent_turn_id IS NULL"] * (not nested)]
    picked = f"selected_turns WHERE {' AND '.join(conditions)}"
    if picks or store.filter.needs_facts:
        count = store.query(f"SELECT count(*) AS n FROM {picked}")[0]["n"]
    else:
        count = Summary(store).turn_counts["turns"]
    # The ids first, so that only these rows are read whole.
    ids = [row["turn_id"] for row in store.query(f"SELECT turn_id FROM {picked} {place.clauses('turn_id')}")]
    whole = {row["turn_id"]: row for row in lists.turn_rows(store, f"turn_id IN {literal(tuple(ids))}", "started_s")}
    rows = [whole[id] for id in ids]
    columns = [lists.TURN, Column("turn_name", "name"), _AGENT, Column("labels", "labels", absent="turn_id"), _SESSION]
    columns = [column for column in columns if any(row[column.key] for row in rows)]
    table = Table("turns", "", [*columns, lists.ENDED, lists.BEGAN, CALLS, lists.TIME, COST], rows)
    return _page(store, table, "turn", count, place, endings=sorted(endings.keys() - {NONE}))


def sessions(store: Store, place: Place) -> Report:
    """A session's figures are of the calls that pass the filter, and it ended as its last such turn did."""
    rows = store.query(f"""
        SELECT * REPLACE (round(cost_usd, 9) AS cost_usd), count(*) OVER () AS n FROM sessions
        {place.clauses("session_id")}
    """)
    count = rows[0]["n"] if rows else store.query("SELECT count(*) AS n FROM sessions")[0]["n"]
    latest = f"""
        session_id IN {literal(tuple(row["session_id"] for row in rows))} AND parent_turn_id IS NULL
        QUALIFY row_number() OVER (PARTITION BY session_id ORDER BY started_s DESC, turn_id) = 1
    """
    last = {row["session_id"]: row for row in lists.turn_rows(store, latest, "started_s")}
    for row in rows:
        turn = last.get(row["session_id"], {})
        row |= {key: turn.get(key) for key in ("ended_as", "has_failed", "labels")}
    columns = [_SESSION, _AGENT, Column("labels", "labels", absent="session_id")]
    columns = [column for column in columns if any(row[column.key] for row in rows)]
    columns += [lists.ENDED, lists.BEGAN, Column("turns", "turns", "count"), CALLS, lists.TIME, COST]
    return _page(store, Table("sessions", "", columns, rows), "session", count, place)


def _page(store: Store, table: Table, noun: str, count: int, place: Place, **figures: object) -> Report:
    if not count and store.is_empty():
        raise nothing_found(store)
    pages = max(ceil(count / PAGE_ROWS), 1)
    if place.page > pages:
        raise TurnmeterError(f"There is no page {place.page:,}. The list has {counted(pages, 'page')}.")
    figures |= {"pages": pages, **place._asdict()}
    tables = [table] if table.rows else []
    return Report(
        title=table.name, summary=[counted(count, noun), *lists.doubts(store)], tables=tables, figures=figures
    )


def _endings(store: Store) -> dict[str, list[Row]]:
    """The ways in which turns ended, each with the values that it stands for."""
    found: dict[str, list[Row]] = {}
    for row in store.query(f"SELECT DISTINCT {', '.join(_ENDS)} FROM turn_groups ORDER BY ALL"):
        found.setdefault(ending(row) or NONE, []).append(row)
    return found


def _conditions(store: Store, picks: Mapping[str, str], endings: dict[str, list[Row]]) -> Iterator[str]:
    def given(table: dict[str, tuple[str, str]]) -> list[str]:
        return [bind(sql, {"value": picks[key]}) for key, (_, sql) in table.items() if key in picks]

    yield from given(_OF_TURNS)
    for events, table in (("selected_calls", _OF_CALLS), ("selected_deliveries", _OF_MESSAGES)):
        if conditions := given(table):
            yield f"root_turn_id IN (SELECT root_turn_id FROM {events} WHERE {' AND '.join(conditions)})"
    if "tool" in picks:
        tool = literal(picks["tool"])
        results = "(SELECT root_turn_id, unnest(tool_results) AS result FROM selected_calls) AS results"
        places = [f"selected_calls WHERE list_contains(tool_calls, {tool})", f"{results} WHERE result.tool = {tool}"]
        places += [f"{tag}_events WHERE tool = {tool}" for tag in ("tool_run", "round_trip") if store.has(tag)]
        yield f"root_turn_id IN ({' UNION ALL '.join(f'SELECT root_turn_id FROM {place}' for place in places)})"
    if "ending" in picks:
        ways = (
            " AND ".join(f"{key} IS NULL" if row[key] is None else f"{key} = {literal(row[key])}" for key in _ENDS)
            for row in endings.get(picks["ending"], ())
        )
        yield f"({' OR '.join(ways) or 'false'})"
