"""Two sets of turns, side by side. A difference is real only if its interval leaves out zero."""

import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from turnmeter.analysis import changes
from turnmeter.analysis.overview import nothing_found
from turnmeter.analysis.summary import Summary
from turnmeter.analysis.sums import any_answered
from turnmeter.budgets import matches
from turnmeter.errors import TurnmeterError
from turnmeter.intervals import difference_margin
from turnmeter.report import Column, Report, Row, Table, Unit, counted, figure, listed
from turnmeter.store import Store, schema

MIN_TURNS = 3

# Each figure's label and unit, its SQL, and when that is only a lower bound.
_FIGURES: dict[str, tuple[str, Unit, str, str]] = {
    "calls": ("calls", "number", "calls", "false"),
    "input_tokens": ("tokens in", "count", "input_tokens", "usage_missing"),
    "output_tokens": ("tokens out", "count", "output_tokens", "usage_missing"),
    "cost_usd": ("cost", "usd", "cost_usd", "cost_missing"),
    "duration_ms": ("time", "ms", "duration_ms", "false"),
    "first_token_ms": ("first token", "ms", "first_token_ms", "false"),
    # A turn that fails is cheap and quick, and would otherwise pass for a saving.
    "failed": ("failures", "number", "CASE WHEN last_failed THEN 1 ELSE 0 END", "false"),
}
_OF_A_RUN = ("call", "turn", "tool_run", "breach", "gap")
_COLUMNS = [
    Column("label", "per turn"),
    Column("before_text", "before"),
    Column("after_text", "after"),
    Column("change_text", "change", absent="label"),
    Column("interval_text", "95% interval", absent="label"),
    Column("verdict", "verdict"),
]


def compare(store: Store, before: str, after: str) -> Report:
    """Each side is a run's id, `latest`, `previous`, a label as KEY=VALUE, a day, or a range of days."""
    if store.is_empty():
        raise nothing_found(store)
    (before, earlier), (after, later) = _side(store, before), _side(store, after)
    old, new = _measured(earlier, before), _measured(later, after)
    applies = {
        "first_token_ms": old["first_token_ms_n"] and new["first_token_ms_n"],
        "failed": old["failed_mean"] or new["failed_mean"],
    }
    rows = [_row(key, old, new) for key in _FIGURES if applies.get(key, True)]
    doubts = [*_doubts(earlier, before), *_doubts(later, after), *_shared_turns(earlier, later)]
    note = "Means, with Welch's interval for their difference. Turns of different kinds widen it."
    parts, bills = changes.change_usd(earlier, later), [Summary(side).totals for side in (earlier, later)]
    return Report(
        title=_headline(rows, doubts),
        summary=[
            f"before: {before}, {counted(old['turns'], 'turn')}",
            f"after:  {after}, {counted(new['turns'], 'turn')}",
        ],
        tables=[
            Table("comparison", "", _COLUMNS, rows, note),
            *([changes.table(earlier, later, parts)] if any(parts.values()) else []),
        ],
        figures={
            "change_usd": parts,
            "before_usd": bills[0]["cost_usd"] or 0,
            "after_usd": bills[1]["cost_usd"] or 0,
            "cost_missing": any(bill["cost_missing"] for bill in bills),
        },
        notes=list(dict.fromkeys(doubts)),
    )


def is_worse(report: Report) -> bool | None:
    """None if nothing got worse, but a figure could not be compared or a note casts doubt on all."""
    verdicts = {row["verdict"] for row in report.tables[0].rows}
    return True if "higher" in verdicts else None if report.notes or verdicts & {"unknown", "too few turns"} else False


def _side(store: Store, name: str) -> tuple[str, Store]:
    if period := _period(name):
        since, until = max(period[0], store.filter.since or 0), min(period[1], store.filter.until or period[1])
        return name.replace("..", " up to "), store.where(replace(store.filter, since=since, until=until))
    key, is_label, value = name.partition("=")
    if name in ("latest", "previous"):
        name = _recent_run(store, name)
    filter = store.filter
    own, given = (value, filter.labels.get(key)) if is_label else (name, filter.run)
    if given is not None and not matches(own, given):
        raise TurnmeterError(f"The filter takes only {key if is_label else 'run'} {given}, which leaves out {name}.")
    side = replace(filter, labels=filter.labels | {key: value}) if is_label else replace(filter, run=name)
    return name, store.where(side)


def _period(name: str) -> tuple[float, float] | None:
    """In UTC. A range ends where its second day begins, as with --since and --until."""
    if not (days := re.fullmatch(r"(\d{4}-\d\d?-\d\d?)(?:\.\.(.*))?", name.strip())):
        return None
    try:
        since = datetime.strptime(days[1], "%Y-%m-%d").replace(tzinfo=UTC)
        until = since + timedelta(1) if days[2] is None else datetime.strptime(days[2], "%Y-%m-%d").replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise TurnmeterError(f"{name!r} is not a day (2026-03-01) or a range (2026-03-01..2026-03-08).") from None
    if until <= since:
        raise TurnmeterError(f"The range {name} is empty: it runs up to the start of its second day.")
    return since.timestamp(), until.timestamp()


def _measured(side: Store, name: str) -> Row:
    measures = ", ".join(
        f"count({sql}) AS {key}_n, avg({sql}) AS {key}_mean, var_samp({sql}) AS {key}_variance,"
        f" bool_or({missing}) AS {key}_missing"
        for key, (_, _, sql, missing) in _FIGURES.items()
    )
    [row] = side.query(f"""
        SELECT count(*) AS turns, {measures}
        FROM selected_turns
        WHERE parent_turn_id IS NULL AND calls > 0
    """)
    if not row["turns"]:
        raise TurnmeterError(
            f"No turn is recorded for {name!r}. Give a run's id, latest, previous, KEY=VALUE or a day."
        )
    return row


def _doubts(side: Store, name: str) -> Iterator[str]:
    of_its_runs = "reason <> 'empty_run' AND run_id IN (SELECT run_id FROM call_events)"
    gaps = f'(SELECT sum("count") AS missing FROM gap_events WHERE {of_its_runs}) AS gaps WHERE missing > 0'
    if side.damaged or (side.has("gap") and side.any(gaps)):
        yield f"Events of {name} were lost or not observed, so its figures may be too low."
    if not any_answered(Summary(side)):
        yield f"Every call of {name} failed."


def _shared_turns(earlier: Store, later: Store) -> Iterator[str]:
    if earlier.filter.until is not None and earlier.filter.until <= (later.filter.since or 0):
        return  # a turn that runs past midnight is no overlap to speak of
    of_later = later.filter.predicate(schema.columns("call"))
    if earlier.any(f"stored_call WHERE {of_later} AND root_turn_id IN (SELECT root_turn_id FROM selected_roots)"):
        yield "Some turns are on both sides, which hides differences. A label on a nested turn selects the outermost."


def _recent_run(store: Store, which: str) -> str:
    """A run that recorded no call still counts, so that an older one is never compared in its place."""
    runs = store.recent_runs(*_OF_A_RUN)
    if len(runs) <= (which == "previous"):
        raise TurnmeterError(f"There is no {which} run. Record one with: turnmeter run -- COMMAND")
    return runs[which == "previous"]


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


def _headline(rows: list[Row], doubts: list[str]) -> str:
    real = [f"{row['label']} {row['change_text']}" for row in rows if row["verdict"] in ("higher", "lower")]
    if doubts:
        return "Could not compare"
    if all(row["low"] is None for row in rows):
        return f"Too few turns to compare: each side needs {MIN_TURNS}"
    unknown = listed([row["label"] for row in rows if row["verdict"] == "unknown"])
    return (f"Changed: {', '.join(real)}" if real else "No clear difference") + (unknown and f"; {unknown} unknown")
