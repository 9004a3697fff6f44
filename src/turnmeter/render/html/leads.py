"""What lies behind a row of a table, or the mark that draws it: a page, and the parameters that select the row."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from glob import escape
from typing import Any

from turnmeter.report import Row, Table
from turnmeter.store import Grouping
from turnmeter.store.filter import NONE

Pairs = list[tuple[str, Any]]
Lead = tuple[str, Pairs] | None

# The columns that say which turns a row is about, and the parameter for each.
_PICKS = {key: key for key in ("agent", "model", "tool", "cause", "outcome", "reason", "ending")}
_PICKS |= {"provoked_by": "after", "last_result": "last"}
_PERIODS = {"hour": timedelta(hours=1), "day": timedelta(1), "week": timedelta(7)}
_OF_TURNS = ("calls_per_turn", "turn_latency", "turn_endings")  # each turn is in one group, though its calls may not be
_OF_TIME = ("turn_latency", "call_latency", "first_token", "hop_by_tool", "hop_by_group", "hop_savings")


def lead(table: Table, row: Row, grouping: Grouping) -> Lead:
    if table.name in _OWN_WAYS:
        return _OWN_WAYS[table.name](_with_none(table, row))
    if row.get("turn_id"):
        return "turn", [("id", row["turn_id"])]
    row = _with_none(table, row)
    pairs: Pairs = [
        (_PICKS[each.key], row[each.key]) for each in table.columns if each.key in _PICKS and row.get(each.key)
    ]
    if grouping and table.name in _OF_TURNS:
        pairs = [("group", row["group_key"]), *pairs]
    elif "group_key" in row:
        pairs = [*_group(row, grouping), *pairs]
    if ("session", NONE) in pairs:
        return None
    if "period" in row:
        pairs = [pair for pair in pairs if pair != ("model", "(other)")]  # lesser models lead to their whole period
        pairs += [("since", row["period"]), ("until", row["period"] + timedelta(milliseconds=row["period_ms"]))]
    order = "time" if table.name in _OF_TIME else "calls" if table.name == "calls_per_turn" else "cost"
    return ("turns", [*dict.fromkeys(pairs), ("sort", order)]) if pairs else None


def _with_none(table: Table, row: Row) -> Row:
    """Where other rows have a value, the lack of one selects too."""
    keys = ["agent"] if table.name == "spend" else [each.key for each in table.columns if each.key in _PICKS]
    lacking = (key for key in keys if key != "tool" and not row.get(key))
    return row | {key: NONE for key in lacking if any(each.get(key) for each in table.rows)}


def _group(row: Row, grouping: Grouping) -> Iterator[tuple[str, Any]]:
    for key in grouping.keys:
        value: str = row[f"by_{key}" if grouping.keys[1:] else "group_key"]
        if key in (*_PERIODS, "month"):
            start = datetime.fromisoformat(value + "-01" * (key == "month")).replace(tzinfo=UTC)
            yield "since", start
            yield "until", start + _PERIODS[key] if key in _PERIODS else (start + timedelta(31)).replace(day=1)
        elif key.startswith("label:"):
            yield "label", f"{key.removeprefix('label:')}={value}"
        else:
            yield "name" if key == "turn" else key, value


def _costliest(**picks: str | None) -> Lead:
    return "turns", [*((key, value) for key, value in picks.items() if value), ("sort", "cost")]


def _turn(id: str | None) -> Lead:
    return ("turn", [("id", id)]) if id else None


def _match(row: Row) -> Lead:
    if "session_id" in row:
        return "session", [("id", row["session_id"])]
    return _turn(row.get("turn_id")) or (
        "turns",
        [(key, row[key]) for key in ("label", "agent", "model", "name", "run") if key in row],
    )


def _declared_tool(row: Row) -> Lead:
    """No turn called it, so what there is to see is the bill without it."""
    if row["calls"] == 0:
        return "whatif", [*[("agent", row.get("agent"))] * bool(row.get("agent")), ("drop-tool", escape(row["tool"]))]
    return _costliest(agent=row.get("agent"), tool=row["tool"])


def _account(row: Row) -> Lead:
    per, whose = row["per"], [("agent", row["agent"])] * bool(row["agent"])
    if per != "all":
        whose.append(("label", f"{per.removeprefix('label:')}={row['value']}") if ":" in per else (per, row["value"]))
    since = [("since", datetime.fromtimestamp(row["since_s"], UTC))] if row["since_s"] else []
    return "turns", [*whose, *since, ("sort", "cost")]


def _messages(row: Row) -> Lead:
    if not row["in_turns"]:  # as in a log that was imported
        return "team", [("agent", row["recipient"])]
    return _costliest(**{"from": row.get("sender"), "to": row["recipient"]})


def _dot(row: Row) -> Lead:
    return _turn(row["turn_id"]) if row["turn_id"] and row["turns"] == 1 else _costliest(like=row["like"])


_OWN_WAYS: dict[str, Callable[[Row], Lead]] = {
    "matches": _match,
    "sessions": _match,
    "calls_against_tokens": _dot,
    "spend": lambda row: _costliest(agent=row["agent"], tool=row["tool"]),
    "cache_losses": lambda row: _turn(row.get("example_turn_id")),
    "tool_weights": _declared_tool,
    "team_edges": _messages,
    "team_drops": _messages,
    "team_runs": lambda row: ("team", [("run", row["run"])]),
    "team_by_group": lambda row: None,
    "standings": _account,
    "change": lambda row: None,
}
