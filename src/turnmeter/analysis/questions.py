"""The pages that answer a question: what if, and what changed."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from turnmeter.analysis.comparison import compare
from turnmeter.analysis.overview import summarise
from turnmeter.analysis.summary import Summary
from turnmeter.analysis.topics import findings
from turnmeter.analysis.whatif import rebilled
from turnmeter.errors import TurnmeterError
from turnmeter.report import Column, Report, Table, dollars
from turnmeter.simulator import Change
from turnmeter.store import Store

_DAYS = "SELECT DISTINCT day_s FROM turn_groups WHERE outermost AND calls > 0"
_SPANS = {"Last day": 1, "Last 7 days": 7, "Last 30 days": 30}


def what_if(store: Store, asked: Callable[[], Change]) -> Report:
    """With the fixes on offer. It replays the calls that a report does, so that one fix saves what its finding says."""
    summary = summarise(store)
    offers = {each.whatif: each for each in findings(summary) if each.whatif and each.saving_usd}
    figures = {"offers": list(offers.values()), "command": "", "refusal": None}
    try:
        page = rebilled(summary, change := asked())
        figures["command"] = change.options()
    except TurnmeterError as error:
        return Report(title="what if", figures=figures | {"refusal": str(error)})
    saving = page.figures["saving_usd"]
    bill = page.figures | {"change": dollars(abs(saving), page.figures["margin_usd"]).replace("+/-", "±")}
    columns = [
        Column("cost_usd", "recorded", "usd", "cost_missing"),
        Column("whatif_usd", "what if", "usd", "cost_missing"),
        Column("change", "saved" if saving >= 0 else "added"),
    ]
    return replace(
        page,
        title="what if",
        summary=page.summary if change != Change() else [],
        tables=[Table("headline", "The bill", columns, [bill]), *page.tables],
        figures=page.figures | figures,
    )


def what_changed(store: Store, before: str | None, after: str | None) -> Report:
    """With no sides given, the latest week beside the one before it or, of less data, the latest two days or runs."""
    presets = _presets(summarise(store))
    if before is None and after is None:
        before, after = presets.get("Last 7 days") or next(iter(presets.values()))
    figures = {"presets": presets, "before": before or "", "after": after or "", "refusal": None}
    try:
        if not (before and after):
            raise TurnmeterError("Give both sides: what came before, and what came after.")
        page = compare(store, before, after)
    except TurnmeterError as error:
        return Report(title="what changed", figures=figures | {"refusal": str(error)})
    tables = {table.name: table for table in page.tables}
    bills = page.figures["before_usd"], page.figures["after_usd"]
    row = {
        "before": bills[0],
        "after": bills[1],
        "change": bills[1] - bills[0],
        "missing": page.figures["cost_missing"],
    }
    columns = [Column(side, f"bill {side}", "usd", "missing") for side in ("before", "after")]
    columns += [Column("change", "rose by" if row["change"] >= 0 else "fell by", "usd")]
    shown = [Table("headline", "The bill", columns, [row | {"change": abs(row["change"])}])]
    if change := tables.get("change"):
        shown.append(replace(change, title="Why the bill changed"))
    shown.append(replace(tables["comparison"], title=f"Per turn. {page.title}"))
    return replace(page, title="what changed", tables=shown, figures=page.figures | figures)


def _presets(summary: Summary) -> dict[str, tuple[str, str]]:
    """Periods that end with the last whole day of the data, where the one before has data too."""
    days = sorted({datetime.fromtimestamp(row["day_s"], UTC).date() for row in summary.store.query(_DAYS)})
    if days[2:] and days[-1] == datetime.now(UTC).date():  # a day that is not over would pass for a fall
        days.pop()
    found = {}
    for name, count in _SPANS.items() if days[1:] else ():
        start, middle, end = (days[-1] + timedelta(1 - count * n) for n in (2, 1, 0))
        if count == 1:
            found[name] = str(days[-2]), str(days[-1])
        elif days[0] <= start and any(start <= day < middle for day in days):
            found[name] = f"{start}..{middle}", f"{middle}..{end}"
    return found | {"Latest run": ("previous", "latest")}
