"""Who is close to which limit."""

from collections import Counter
from collections.abc import Mapping

from turnmeter.analysis.topics.stops import amount
from turnmeter.budgets import matches
from turnmeter.budgets.standings import Standing
from turnmeter.errors import TurnmeterError
from turnmeter.report import Column, Report, Row, Table

_PREVIEW = 25
_CLOSE = 0.8  # for a budget that warns at no share
_STATES = {"spent": "at the limit", "close": "close to it", "within": "with room"}
_COLUMNS = [
    Column("whose", "whose"),
    Column("limit", "limit"),
    Column("used", "used", "share"),
    Column("spent", "spent"),
    Column("left", "left"),
    Column("resets_at", "resets (UTC)", "time", absent="whose"),
    Column("action", "at the limit"),
]
_NOTE = "What the budgets themselves have counted in the present window, with estimates for calls that have no price."


def headroom(standings: list[Standing], labels: Mapping[str, str]) -> Report:
    """The most used first. With labels, only the budgets that are kept for one of them."""
    rows = [_row(each) for each in standings if not labels or _is_for(each, labels)]
    states = Counter(row["state"] for row in rows)
    columns = [Column(state, words, "count") for state, words in _STATES.items()]
    tables = [
        Table("headline", "Limits", columns, [{state: states[state] for state in _STATES}]),
        Table("standings", "", _COLUMNS, rows, _NOTE, preview=max(_PREVIEW, len(rows) - states["within"])),
    ]
    if standings and not rows:
        raise TurnmeterError("No budget has counted a call for that label in its present window.")
    return Report(title="budgets", tables=tables if rows else [])


def _is_for(standing: Standing, labels: Mapping[str, str]) -> bool:
    pattern = labels.get(standing.budget.label or standing.key.per)
    return pattern is not None and matches(standing.value, pattern)


def _row(standing: Standing) -> Row:
    key, budget = standing.key, standing.budget
    return {
        "whose": str(key) + (f", in turns named {key.turn}" if key.turn else ""),
        "limit": amount(standing.allowed, standing.limit),
        "used": standing.used,
        "spent": amount(standing.spent, standing.limit),
        "left": amount(standing.left, standing.limit),
        "resets_at": standing.resets_at,
        "action": budget.action,
        "state": standing.state(close_from=budget.warning_share or _CLOSE),
        "per": key.per,
        "value": key.value,
        "agent": key.agent,
        "since_s": key.period if key.window else None,
    }
