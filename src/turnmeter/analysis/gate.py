"""Recorded turns, held against budgets. It passes only on evidence."""

from collections.abc import Iterator
from typing import Literal

from turnmeter.analysis.flagged import EXAMPLES
from turnmeter.analysis.gaps import gaps
from turnmeter.analysis.overview import nothing_found
from turnmeter.analysis.summary import Summary
from turnmeter.analysis.sums import any_answered
from turnmeter.budgets import Budget
from turnmeter.errors import TurnmeterError
from turnmeter.events.turns import Limit
from turnmeter.report import Column, Finding, Report, Row, Table, Unit, counted, figure
from turnmeter.store import Store
from turnmeter.store.filter import Grouping, label, name_is
from turnmeter.store.sql import literal

Verdict = Literal["passed", "failed", "unknown"]

# What a turn spent, when that is only a lower bound, and the unit.
_MEASURES: dict[Limit, tuple[str, str, Unit]] = {
    "calls": ("calls", "false", "count"),
    "tokens": ("coalesce(input_tokens, 0) + coalesce(output_tokens, 0)", "usage_missing", "count"),
    "usd": ("coalesce(cost_usd, 0)", "cost_missing", "usd"),
    "seconds": ("duration_ms / 1000", "false", "number"),
}
_COLUMNS = [
    Column("result", "result"),
    Column("budget", "budget"),
    Column("covers", "covers"),
    Column("turns", "judged", "count"),
    Column("over", "over", "count"),
    Column("worst", "worst", absent="result"),
]
_TITLES: dict[Verdict, str] = {"passed": "Passed", "failed": "Failed", "unknown": "Could not check"}


def check(store: Store, budgets: list[Budget]) -> tuple[Verdict, Report]:
    if store.is_empty():
        raise nothing_found(store)
    if not store.any("call_events WHERE NOT embedding") and not store.has("breach"):
        why = "".join(f" {gap.title}. {gap.evidence} {gap.fix}" for gap in gaps(Summary(store)))
        raise TurnmeterError(f"Run {store.filter.run} recorded no model call, so there is nothing to check.{why}")
    summary = Summary(store)
    rows = [
        _judge(store, budget, among, limit, allowed)
        for stated in budgets
        for budget, among in _with_overrides(stated)
        for limit, allowed in budget.limits()
    ]
    breaches = _other_breaches(store, rows)
    stopped = {(each["limit"], each["allowed"]) for each in breaches if each["any_stopped"]}
    for row in rows:
        if (row["worst_spent"] or 0) >= row["allowed"] and (row["limit"], row["allowed"]) in stopped:
            row["result"] = "stopped"
    failures = [*(_overspent(row) for row in rows if row["over"]), *map(_ran_into, breaches)]
    doubts = [*(_unmeasured(row) for row in rows if row["unknown"]), *gaps(summary), *_unanswered(summary)]
    if not failures and not any(row["turns"] for row in rows):
        raise TurnmeterError(
            "No budget covers a recorded turn. Check the turn, agent and label names in the settings."
            if budgets
            else "There is no budget to check. Pass one such as --max-calls, or add [[budgets]] to the settings."
        )
    verdict: Verdict = "failed" if failures else "unknown" if doubts else "passed"
    return verdict, Report(
        title=f"{_TITLES[verdict]}: run {store.filter.run}",
        findings=[*failures, *doubts],
        tables=[
            Table("verdict", "Verdict", [], [{"verdict": verdict}]),
            *([Table("budgets", "", _COLUMNS, rows)] if rows else []),
        ],
    )


def _with_overrides(budget: Budget) -> Iterator[tuple[Budget, list[str] | str]]:
    """Each set of limits, with the values that it leaves to others, or with the one that it is for."""
    yield budget, list(budget.overrides or ())
    for value in budget.overrides or ():
        yield budget.for_value(value), value


def _spending(budget: Budget, among: list[str] | str) -> str:
    turn = name_is("turn_name", budget.turn) if budget.turn else "parent_turn_id IS NULL"
    if budget.per != "turn":
        return _wide_spending(budget, among, turn)
    if budget.agent is None:
        return f"SELECT * FROM selected_turns WHERE {turn}"
    return f"""
        SELECT * FROM agent_spending
        WHERE {name_is("agent", budget.agent)} AND turn_id IN (SELECT turn_id FROM selected_turns WHERE {turn})
    """


def _wide_spending(budget: Budget, among: list[str] | str, turn: str) -> str:
    """A row for each account, with its latest turn as the example."""
    value = label(budget.label) if budget.label else {"session": "session_id", "run": "run_id", "all": "''"}[budget.per]
    keys = [value, *["agent"] * bool(budget.agent), *([Grouping(budget.window).expression()] if budget.window else [])]
    conditions = [f"{value} IS NOT NULL"]
    if isinstance(among, str):
        conditions.append(f"{value} = {literal(among)}")
    else:
        conditions += [f"{value} <> {literal(each)}" for each in among]
    if budget.agent:
        conditions.append(name_is("agent", budget.agent))
    if budget.turn:
        conditions.append(f"""event_id IN (
            SELECT event_id
            FROM (SELECT event_id, unnest(list_append(outer_turn_ids, turn_id)) AS member_of FROM selected_calls) AS m
            WHERE member_of IN (SELECT turn_id FROM selected_turns WHERE {turn})
        )""")
    return f"""
        SELECT
            arg_max(turn_id, started_s) AS turn_id, count(CASE WHEN NOT embedding THEN 1 END) AS calls,
            sum(input_tokens) AS input_tokens, sum(output_tokens) AS output_tokens, sum(cost_usd) AS cost_usd,
            bool_or(usage_missing) AS usage_missing, bool_or(cost_missing) AS cost_missing,
            (max(started_s + coalesce(duration_ms, 0) / 1000) - min(started_s)) * 1000 AS duration_ms
        FROM (
            SELECT *, {" || ',' || ".join(keys)} AS account FROM selected_calls WHERE {" AND ".join(conditions)}
        ) AS spending
        GROUP BY account
    """


def _judge(store: Store, budget: Budget, among: list[str] | str, limit: Limit, allowed: float) -> Row:
    spent, incomplete, unit = _MEASURES[limit]
    covered = _spending(budget, among)
    measured = f"SELECT turn_id, {spent} AS spent, {incomplete} AS incomplete FROM ({covered}) AS covered"
    worst = store.query(f"""
        SELECT
            turn_id,
            spent,
            count(*) OVER () AS turns,
            count(CASE WHEN round(spent, 9) > {allowed} THEN 1 END) OVER () AS overspent,
            count(CASE WHEN round(spent, 9) <= {allowed} AND incomplete THEN 1 END) OVER () AS unknown
        FROM ({measured}) AS measured
        ORDER BY spent DESC, turn_id
        LIMIT {EXAMPLES}
    """)
    first = worst[0] if worst else {"turns": 0, "overspent": 0, "unknown": 0, "spent": None}
    names = [f"{kind} {name}" for kind, name in (("turn", budget.turn), ("agent", budget.agent)) if name]
    whose = budget.label or {"all": "total"}.get(budget.per, budget.per)
    if budget.scope:
        names.insert(0, f"{whose} {among!r}" if isinstance(among, str) else budget.scope)
    return {
        "result": "over" if first["overspent"] else "unknown" if first["unknown"] else "ok" if worst else "no turns",
        "budget": f"max_{limit}={allowed:.15g}",
        "limit": limit,
        "allowed": allowed,
        "covers": ", ".join(names) or "every turn",
        "noun": whose + (f"-{budget.window}" if budget.window else ""),
        "turns": first["turns"],
        "over": first["overspent"],
        "unknown": first["unknown"],
        "worst_spent": first["spent"],
        "worst": figure(first["spent"], unit, at_least=bool(first["unknown"])) if worst else None,
        "turn_ids": [row["turn_id"] for row in worst[: first["overspent"]] if row["turn_id"]],
    }


def _overspent(row: Row) -> Finding:
    return Finding(
        rule="over_budget",
        title=f"{counted(row['over'], row['noun'])} went over {row['budget']}",
        evidence=f"It covers {row['covers']} ({row['turns']:,} in this run). The worst spent {row['worst']}.",
        fix="Read the receipt for what was added, or raise the budget.",
        turn_ids=row["turn_ids"],
    )


def _unmeasured(row: Row) -> Finding:
    return Finding(
        rule="unmeasured",
        title=f"{counted(row['unknown'], row['noun'])} cannot be held to {row['budget']}",
        evidence="A call reported no usage, or billed for something unpriced, so the total is only a lower bound.",
        fix="`turnmeter report cost` names what is missing, and the models that need [[prices]].",
    )


def _unanswered(summary: Summary) -> Iterator[Finding]:
    if summary.totals["calls"] and not any_answered(summary):
        yield Finding(
            rule="unanswered",
            title="Every call failed",
            evidence="No model answered, so the run does not show what a turn spends.",
            fix=f"`turnmeter report stops --run {summary.filter.run}` lists the failures.",
        )


def _other_breaches(store: Store, judged: list[Row]) -> list[Row]:
    """A stopped turn spent no more than its budget, and budgets set in code are known only by their breaches."""
    if not store.has("breach"):
        return []
    told = {(row["limit"], row["allowed"]) for row in judged if row["over"] or row["unknown"]}
    rows = store.query("""
        SELECT
            "limit", allowed, bool_or(stopped) AS any_stopped, count(DISTINCT turn_id) AS turns, max(turn_id) AS example
        FROM breaches GROUP BY "limit", allowed ORDER BY "limit", allowed
    """)
    return [row for row in rows if (row["limit"], row["allowed"]) not in told]


def _ran_into(row: Row) -> Finding:
    return Finding(
        rule="over_budget",
        title=f"{counted(row['turns'], 'turn')} ran into max_{row['limit']}={row['allowed']:.15g}",
        evidence="A call was refused as the program ran." if row["any_stopped"] else "The budget only alerted.",
        fix="Read the receipt for what was added, or raise the budget.",
        turn_ids=[row["example"]],
    )
