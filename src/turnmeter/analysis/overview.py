"""A report on any topics, and the short one that ends a run."""

from collections.abc import Iterable

from turnmeter.analysis.caveats import caveats
from turnmeter.analysis.gaps import gaps
from turnmeter.analysis.groups import check_labels
from turnmeter.analysis.summary import Summary
from turnmeter.analysis.sums import cost_text, tokens_text
from turnmeter.analysis.topics import TOPICS, findings
from turnmeter.errors import TurnmeterError
from turnmeter.report import Finding, Report, Row, Table, counted, dollars, figure
from turnmeter.simulator import Change
from turnmeter.store import Filter, Store

_SUMMARY_FINDINGS = 3


def report(store: Store, topics: Iterable[str] = ()) -> Report:
    """These topics, or all of them."""
    summary, names = summarise(store), list(dict.fromkeys(topics)) or list(TOPICS)
    return report_of(summary, names, [table for name in names for table in TOPICS[name].tables(summary)])


def summarise(store: Store) -> Summary:
    """Raises if there is nothing to report on."""
    if store.is_empty() and not store.damaged:
        raise nothing_found(store)
    check_labels(store, store.grouping.labels)
    return Summary(store)


def report_of(summary: Summary, topics: list[str], tables: Iterable[Table]) -> Report:
    found = findings(summary, topics)
    totals = _totals(summary, found)
    return Report(
        title=_headline(totals),
        summary=[
            tokens_text(totals),
            *filter(None, [_period(summary)]),
            *(_together(totals, found) if found else ["No findings."]),
        ],
        findings=found,
        tables=[Table("totals", "Totals", [], [totals]), *(table for table in tables if table.rows)],
        notes=[*_assumptions(summary, found), *caveats(summary)],
    )


def run_summary(run_id: str) -> Report | None:
    """A few lines on one run, or None if it recorded nothing."""
    with Store.open(Filter(run=run_id)) as store:
        if store.is_empty():
            return None
        summary = Summary(store)
        found = findings(summary)
        totals, hidden = _totals(summary, found), len(found[_SUMMARY_FINDINGS:])
        more = f" ({counted(hidden, 'more finding')})" if hidden else ""
        return Report(
            title=f"turnmeter: {_headline(totals)}",
            summary=[tokens_text(totals), *_together(totals, found)],
            findings=found[:_SUMMARY_FINDINGS],
            tables=[Table("totals", "Totals", [], [totals])],
            notes=[
                *caveats(summary),
                *(["The last turn:  turnmeter show"] if totals["turns"] else []),
                f"The whole run:  turnmeter report --run {run_id}{more}",
            ],
        )


def nothing_found(store: Store) -> TurnmeterError:
    if store.filter and not (whole := store.where(Filter())).is_empty():
        period = Filter(since=store.filter.since, until=store.filter.until)
        if period and store.where(period).is_empty():
            extent = _period(Summary(whole))
            return TurnmeterError("Nothing in this period." + (f" The calls are from {extent}." if extent else ""))
        check_labels(store, list(store.filter.labels))
        return TurnmeterError("Nothing recorded matches the filter. Names must match in full, or use * for any text.")
    return TurnmeterError(f"Nothing is recorded in {store.place}. Record a program with: turnmeter run -- COMMAND")


def _period(summary: Summary) -> str | None:
    if not summary.calls:
        return None
    ends = min(group.earliest_s for group in summary.calls), max(group.latest_s for group in summary.calls)
    return " to ".join(dict.fromkeys(figure(end, "time") for end in ends)) + " UTC"


def _together(totals: Row, found: list[Finding]) -> list[str]:
    fixes = sum((finding.saving_usd or 0) > 0 for finding in found)
    if fixes < 2 or not totals["saving_usd"]:
        return []
    saved, share = dollars(totals["saving_usd"], totals["margin_usd"]), totals["saving_usd"] / totals["cost_usd"]
    return [f"Together, {fixes} fixes would have saved {saved} ({figure(share, 'share')})."]


def _assumptions(summary: Summary, found: list[Finding]) -> list[str]:
    if not any(finding.saving_usd for finding in found):
        return []
    note = "Savings are estimated, by billing the same calls and replies again with each fix. They overlap, and say"
    note += " nothing of quality. Try others with `turnmeter whatif`."
    return [" ".join(filter(None, [note, summary.savings.note]))]


def _totals(summary: Summary, found: list[Finding]) -> Row:
    fixes = summary.savings.together(found)
    totals = {
        "saving_usd": None if fixes == Change() else summary.savings.of(fixes),
        "margin_usd": None if fixes == Change() else summary.savings.margin(fixes),
        "turns": summary.turn_counts["turns"],
        "earliest_s": min((group.earliest_s for group in summary.calls), default=None),
        "latest_s": max((group.latest_s for group in summary.calls), default=None),
    } | summary.totals
    if any(gaps(summary)):
        totals |= {"cost_usd": totals["cost_usd"] or None, "cost_missing": True}
    return totals


def _headline(totals: Row) -> str:
    calls = counted(totals["calls"], "call") + (
        f" ({counted(totals['repeats'], 'repeat')})" if totals["repeats"] else ""
    )
    embeddings = [counted(totals["embeddings"], "embedding")] if totals["embeddings"] else []
    return "   ".join([counted(totals["turns"], "turn"), calls, *embeddings, cost_text(totals)])
