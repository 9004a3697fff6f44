"""The dashboard: reports, with the series that its pictures draw. Each series is a table of bounded size."""

from collections.abc import Iterable, Iterator
from itertools import chain, zip_longest

from msgspec.structs import replace

from turnmeter.analysis import lists
from turnmeter.analysis.overview import report_of, summarise
from turnmeter.analysis.receipts import receipt, timeline, turn_receipt
from turnmeter.analysis.summary import Summary
from turnmeter.analysis.sums import headline
from turnmeter.analysis.topics import TOPICS
from turnmeter.report import Column, Dashboard, Report, Table, figure
from turnmeter.store import Filter, Store


def dashboard(store: Store, topics: Iterable[str] = (), receipts: int = 0) -> Dashboard:
    """An overview and a page for each of these topics, or all of them, with about so many receipts."""
    summary, names = summarise(store), list(dict.fromkeys(topics)) or list(TOPICS)
    pages = {"overview": _overview(summary, names)} | {name: _topic(summary, name) for name in names}
    shown = _turns_to_show(pages, receipts) if receipts else []
    return Dashboard(
        pages=pages,
        receipts={turn_id: _pictured(turn_receipt(store, turn_id)) for turn_id in shown},
        scope=list(_scope(store.filter)),
    )


def one_page(store: Store, name: str) -> dict[str, Report]:
    """One page, by its name. The overview comes with each topic's findings, to which it links."""
    summary = summarise(store)
    if name in TOPICS:
        return {name: _topic(summary, name)}
    return {name: _overview(summary, list(TOPICS))} | {topic: report_of(summary, [topic], ()) for topic in TOPICS}


def _overview(summary: Summary, topics: list[str]) -> Report:
    whole = report_of(summary, topics, ())
    totals = whole.tables[0]
    charts = [chart for name in ("cost", "calls") for chart in TOPICS[name].charts(summary, whole.findings)]
    figures = headline(totals.rows[0], Column("turns", "turns", "count"))
    return _page(whole, "overview", _period(whole), totals, figures, *charts, lists.latest_turns(summary))


def _topic(summary: Summary, name: str) -> Report:
    whole = report_of(summary, [name], TOPICS[name].tables(summary))
    charts = TOPICS[name].charts(summary, whole.findings)
    return _page(whole, name, [whole.title, *_period(whole)], *charts, *whole.tables)


def _period(report: Report) -> list[str]:
    """With what the findings save together."""
    return [line for line in report.summary if line.endswith(" UTC") or line.startswith("Together")]


def pictured_receipt(store: Store, prefix: str | None) -> Report:
    return _pictured(receipt(store, prefix))


def _pictured(page: Report) -> Report:
    rows = {table.name: table.rows for table in page.tables}
    if "turn" not in rows:  # a session's
        return page
    [turn], calls = rows["turn"], rows.get("calls", [])
    pictures = timeline.waterfall(turn, calls, rows.get("tool_runs", [])), timeline.context_growth(calls)
    figures = headline(turn, Column("duration_ms", "time", "ms"))  # in place of the summary's first line
    return _page(page, page.title, page.summary[1:], figures, *pictures, *page.tables)


def _page(page: Report, title: str, summary: list[str], *tables: Table) -> Report:
    return replace(page, title=title, summary=summary, tables=[table for table in tables if table.rows])


def _turns_to_show(pages: dict[str, Report], most: int) -> list[str]:
    """Every finding's worst turn, however many. Then, while there is room, the next of each table and finding."""
    named = [finding.turn_ids for finding in pages["overview"].findings if finding.turn_ids]
    worst = dict.fromkeys(ids[0] for ids in named)
    tables = [table for page in pages.values() for table in page.tables if table.columns]
    listed = [[row["turn_id"] for row in table.rows] for table in tables if table.columns[0].key == "turn_id"]
    ids = chain(worst, *zip_longest(*listed, *named))
    return list(dict.fromkeys(filter(None, ids)))[: max(most, len(worst))]


def _scope(filter: Filter) -> Iterator[str]:
    for word, moment in (("since", filter.since), ("until", filter.until)):
        if moment is not None:
            yield f"{word} {figure(moment, 'time')} UTC"
    names = [("run", filter.run), ("agent", filter.agent), ("model", filter.model), *filter.labels.items()]
    yield from (f"{key} {name}" for key, name in names if name is not None)
