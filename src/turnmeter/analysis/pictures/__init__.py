"""The dashboard: reports, with the series that its pictures draw. Each series is a table of bounded size."""

from collections.abc import Iterable, Iterator
from itertools import chain, zip_longest

from msgspec.structs import replace

from turnmeter.analysis import TOPICS, receipt, report
from turnmeter.analysis.pictures import spend, timeline, turns
from turnmeter.analysis.receipts import receipts_of
from turnmeter.report import Column, Dashboard, Report, Table, figure
from turnmeter.store import Filter, Store


def dashboard(store: Store, topics: Iterable[str] = (), receipts: int = 0) -> Dashboard:
    """An overview and a page for each of these topics, or all of them, with about so many receipts."""
    names = list(dict.fromkeys(topics)) or list(TOPICS)
    whole = report(store, names)
    totals = whole.tables[0]
    cost, spread = spend.cost_over_time(store, totals.rows[0]), turns.calls_against_tokens(store, whole.findings)
    headline = spend.headline(totals.rows[0], Column("turns", "turns", "count"))
    period = [line for line in whole.summary if line.endswith(" UTC")]
    pages = {"overview": _page(whole, "overview", period, totals, headline, cost, spread, turns.latest(store))}
    for name in names:
        page = report(store, [name])
        pictures = {"calls": [spread], "cost": [cost]}.get(name, [])
        pages[name] = _page(page, name, [page.title, *period], *pictures, *page.tables)
    shown = receipts_of(store, _turns_to_show(pages, receipts)) if receipts else {}
    return Dashboard(
        pages=pages,
        receipts={turn_id: _pictured(page) for turn_id, page in shown.items()},
        scope=list(_scope(store.filter)),
    )


def pictured_receipt(store: Store, prefix: str | None) -> Report:
    return _pictured(receipt(store, prefix))


def _pictured(page: Report) -> Report:
    rows = {table.name: table.rows for table in page.tables}
    [turn], calls = rows["turn"], rows.get("calls", [])
    pictures = timeline.waterfall(turn, calls, rows.get("tool_runs", [])), timeline.context_growth(calls)
    headline = spend.headline(turn, Column("duration_ms", "time", "ms"))  # in place of the summary's first line
    return _page(page, page.title, page.summary[1:], headline, *pictures, *page.tables)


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
