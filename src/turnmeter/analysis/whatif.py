"""The selected traffic, billed again under a change."""

from dataclasses import replace

from turnmeter.analysis.caveats import caveats
from turnmeter.analysis.overview import summarise
from turnmeter.analysis.summary import Summary
from turnmeter.analysis.topics import context
from turnmeter.errors import TurnmeterError
from turnmeter.report import Column, Report, Table, dollars, figure, listed
from turnmeter.simulator import Change
from turnmeter.simulator.changes import FIXES
from turnmeter.store import Store

_MOST_CALLS = 25_000
_CHOSEN = {"carried_results": context.carried_results, "long_session": context.long_sessions}  # they pick their own fix
RULES = sorted({*FIXES, *_CHOSEN})
_COLUMNS = [
    Column("bill", ""),
    Column("calls", "calls", "count"),
    Column("input_tokens", "in", "count"),
    Column("cache_read_tokens", "cached", "count"),
    Column("cost_usd", "cost", "usd", at_least="cost_missing"),
]


def whatif(store: Store, asked: Change) -> Report:
    summary = summarise(store)
    summary.most_replayed = _MOST_CALLS
    return rebilled(summary, asked)


def rebilled(summary: Summary, asked: Change) -> Report:
    if unknown := sorted(fix for fix in asked.fixes if fix.partition(":")[0] not in RULES):
        raise TurnmeterError(f"There is no fix to replay for {listed(unknown)}. Use one of: {', '.join(RULES)}.")
    change, savings, totals = _resolved(summary, asked), summary.savings, summary.totals
    if (saving := savings.of(change)) is None:
        raise TurnmeterError("No selected call has both token counts and a price, so there is no bill to work out.")
    cost, before, after = totals["cost_usd"], savings.bill(Change()), savings.bill(change)
    figures = {"cost_usd": cost, "whatif_usd": round(cost - saving, 9), "saving_usd": saving}
    margin = savings.margin(change)
    real = {"bill": "recorded"} | {column.key: totals[column.key] or 0 for column in _COLUMNS[1:]}
    changed = {"bill": "what if", "cost_usd": figures["whatif_usd"]} | {
        key: max(round(real[key] + getattr(after, key) - getattr(before, key)), 0)
        for key in ("calls", "input_tokens", "cache_read_tokens")
    }
    rows = [row | {"cost_missing": totals["cost_missing"]} for row in (real, changed)]
    return Report(
        title=f"whatif {asked.options()}",
        summary=[_verdict(saving, margin, cost), *_unmatched(summary, change)],
        tables=[Table("whatif", "", _COLUMNS, rows)],
        notes=[" ".join(filter(None, ["Estimated.", *change.assumptions(), savings.note])), *caveats(summary)],
        figures=figures | {"cost_missing": totals["cost_missing"], "margin_usd": margin},
    )


def _resolved(summary: Summary, asked: Change) -> Change:
    found = [finding for rule in sorted(asked.fixes & _CHOSEN.keys()) for finding in _CHOSEN[rule](summary)]
    return replace(asked, fixes=asked.fixes.difference(_CHOSEN)) | summary.savings.together(found)


def _verdict(saving: float, margin: float | None, cost: float) -> str:
    if abs(saving) < 1e-7 or not cost:
        return "It would not have changed the bill."
    amount = f"{dollars(abs(saving), margin)} ({figure(abs(saving) / cost, 'share')})"
    return f"It would have saved {amount}." if saving > 0 else f"It would have cost {amount} more."


def _unmatched(summary: Summary, change: Change) -> list[str]:
    """A mistyped name must not pass for a change that saves nothing."""
    savings = summary.savings
    answered = {block.tool for thread in savings.threads for call in thread for block in call.new if block.tool}
    declared = {tool for tools in savings.declarations.values() for tool, _ in tools} if change.dropped else set()
    lines = [
        f"No replayed result is from a tool named {cap[0]}."
        for cap in change.caps
        if all(Change(caps=(cap,)).cap(tool) is None for tool in answered)
    ]
    return lines + [
        f"No replayed catalog has a tool named {name}."
        for name in change.dropped
        if not any(map(Change(dropped=(name,)).drops, declared))
    ]
