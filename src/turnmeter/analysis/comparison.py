"""Two sets of turns, side by side. A difference is real only if its interval leaves out zero."""

from dataclasses import replace

from turnmeter.analysis.overview import nothing_found
from turnmeter.errors import TurnmeterError
from turnmeter.intervals import difference_margin
from turnmeter.report import Column, Report, Row, Table, Unit, counted, figure
from turnmeter.store import Store

MIN_TURNS = 3

# Each figure's label and unit, its SQL, and when that is only a lower bound.
_FIGURES: dict[str, tuple[str, Unit, str, str]] = {
    "calls": ("calls", "number", "calls", "false"),
    "input_tokens": ("tokens in", "count", "input_tokens", "usage_missing"),
    "output_tokens": ("tokens out", "count", "output_tokens", "usage_missing"),
    "cost_usd": ("cost", "usd", "cost_usd", "cost_missing"),
    "duration_ms": ("time", "ms", "duration_ms", "false"),
    "first_token_ms": ("first token", "ms", "first_token_ms", "false"),
}
_COLUMNS = [
    Column("label", "per turn"),
    Column("before_text", "before"),
    Column("after_text", "after"),
    Column("change_text", "change", absent="label"),
    Column("interval_text", "95% interval", absent="label"),
    Column("verdict", "verdict"),
]


def compare(store: Store, before: str, after: str) -> Report:
    """Each side is a run's id, `latest`, `previous`, or a label as KEY=VALUE."""
    if store.is_empty():
        raise nothing_found(store)
    (before, old), (after, new) = _side(store, before), _side(store, after)
    rows = [_row(key, old, new) for key in _FIGURES if key != "first_token_ms" or (old[f"{key}_n"] and new[f"{key}_n"])]
    note = "Means, with Welch's interval for their difference. Turns of different kinds widen it."
    return Report(
        title=_headline(rows),
        summary=[
            f"before: {before}, {counted(old['turns'], 'turn')}",
            f"after:  {after}, {counted(new['turns'], 'turn')}",
        ],
        tables=[Table("comparison", "", _COLUMNS, rows, note)],
    )


def is_worse(report: Report) -> bool | None:
    """None if nothing got worse, but a figure could not be compared."""
    verdicts = {row["verdict"] for row in report.tables[0].rows}
    return True if "higher" in verdicts else None if verdicts & {"unknown", "too few turns"} else False


def _side(store: Store, name: str) -> tuple[str, Row]:
    key, is_label, value = name.partition("=")
    if name in ("latest", "previous"):
        name = _recent_run(store, name)
    side = (
        replace(store.filter, labels={**store.filter.labels, key: value})
        if is_label
        else replace(store.filter, run=name)
    )
    measures = ", ".join(
        f"count({sql}) AS {key}_n, avg({sql}) AS {key}_mean, var_samp({sql}) AS {key}_variance,"
        f" bool_or({missing}) AS {key}_missing"
        for key, (_, _, sql, missing) in _FIGURES.items()
    )
    [row] = store.where(side).query(f"""
        WITH first_tokens AS (
            SELECT root_turn_id, arg_min(first_token_ms, started_s) AS first_token_ms
            FROM call_events WHERE first_token_ms IS NOT NULL GROUP BY root_turn_id
        )
        SELECT count(*) AS turns, {measures}
        FROM selected_turns LEFT JOIN first_tokens ON first_tokens.root_turn_id = selected_turns.turn_id
        WHERE parent_turn_id IS NULL AND calls > 0
    """)
    if not row["turns"]:
        raise TurnmeterError(f"No turn is recorded for {name!r}. Give a run's id, latest, previous or KEY=VALUE.")
    return name, row


def _recent_run(store: Store, which: str) -> str:
    """A run that recorded no call still counts, so that an older one is never compared in its place."""
    runs = store.query("""
        SELECT run_id
        FROM (SELECT run_id, started_s FROM stored_call UNION ALL SELECT run_id, started_s FROM stored_gap) AS events
        GROUP BY run_id ORDER BY max(started_s) DESC LIMIT 2
    """)
    if len(runs) <= (which == "previous"):
        raise TurnmeterError(f"There is no {which} run. Record one with: turnmeter run -- COMMAND")
    return str(runs[which == "previous"]["run_id"])


def _row(key: str, old: Row, new: Row) -> Row:
    label, unit, *_ = _FIGURES[key]
    before, after = (None if side[f"{key}_mean"] is None else round(side[f"{key}_mean"], 9) for side in (old, new))
    row: Row = {"figure": key, "label": label, "before": before, "after": after}
    row |= dict.fromkeys(("change", "low", "high", "change_text", "interval_text"))
    row["before_text"] = figure(before, unit, at_least=old[f"{key}_missing"])
    row["after_text"] = figure(after, unit, at_least=new[f"{key}_missing"])
    if before is None or after is None or old[f"{key}_missing"] or new[f"{key}_missing"]:
        return row | {"verdict": "unknown"}
    change = round(after - before, 9)
    row |= {"change": change, "change_text": f"{change / before:+.0%}" if before else _signed(change, unit)}
    if min(old[f"{key}_n"], new[f"{key}_n"]) < MIN_TURNS:
        return row | {"verdict": "too few turns"}
    margin = difference_margin(*((side[f"{key}_n"], side[f"{key}_variance"]) for side in (old, new)))
    low, high = round(change - margin, 9), round(change + margin, 9)
    return row | {
        "low": low,
        "high": high,
        "interval_text": f"{_signed(low, unit)} to {_signed(high, unit)}",
        "verdict": "higher" if low > 0 else "lower" if high < 0 else "not clear" if margin else "same",
    }


def _signed(value: float, unit: Unit) -> str:
    return ("+" if value > 0 else "") + figure(value, unit)


def _headline(rows: list[Row]) -> str:
    real = [f"{row['label']} {row['change_text']}" for row in rows if row["verdict"] in ("higher", "lower")]
    if all(row["low"] is None for row in rows):
        return f"Too few turns to compare: each side needs {MIN_TURNS}"
    return f"Changed: {', '.join(real)}" if real else "No clear difference"
