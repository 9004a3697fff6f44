"""The dashboard: reports, with the series that its pictures draw. Each series is a table of bounded size."""

from collections.abc import Iterable, Iterator
from itertools import chain, zip_longest

from msgspec.structs import replace

from turnmeter.analysis import lists
from turnmeter.analysis.overview import report_of, summarise
from turnmeter.analysis.receipts import among_matches, bands, lookup, of_turn, placing, timeline, turn_receipt
from turnmeter.analysis.receipts.sessions import of_session, session_receipt
from turnmeter.analysis.spend import spend_tables
from turnmeter.analysis.summary import Summary
from turnmeter.analysis.sums import CALLS, COST, PREVIEW, headline
from turnmeter.analysis.topics import TOPICS
from turnmeter.report import Column, Dashboard, Report, Row, Table, figure
from turnmeter.store import Filter, Grouping, Store
from turnmeter.store.sql import literal

_MOST_SESSIONS = 3
_TURNS_BEHIND = {"latency": lists.slowest_turns, "stops": lists.failed_turns}


def dashboard(store: Store, topics: Iterable[str] = (), receipts: int = 0) -> Dashboard:
    """An overview and a page for each of these topics, or all of them, with about so many receipts."""
    summary, names = summarise(store), list(dict.fromkeys(topics)) or list(TOPICS)
    pages = {"overview": _overview(summary, names)} | {name: _topic(summary, name) for name in names}
    shown = _turns_to_show(pages, receipts) if receipts else []
    held = {turn_id: _pictured_turn(store, turn_id) for turn_id in shown}
    # A filter may be why the file can be shared, and a session would bring turns from outside it.
    around = dict.fromkeys(_first_row(page, "turn")["session_id"] for page in held.values() if not store.filter)
    return Dashboard(
        pages=pages,
        receipts=held,
        sessions={id: pictured_session(store, id) for id in _with_several_turns(store, list(around))},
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
    charts = [chart for name in ("cost", "calls") for chart in TOPICS[name].charts(summary)]
    figures = headline(totals.rows[0], Column("turns", "turns", "count"))
    spend = spend_tables(summary, "Where the money went")[0]
    return _page(whole, "overview", _period(whole), totals, figures, spend, *charts, lists.latest_turns(summary))


def _topic(summary: Summary, name: str) -> Report:
    whole = report_of(summary, [name], TOPICS[name].tables(summary))
    charts = TOPICS[name].charts(summary)
    turns = [_TURNS_BEHIND[name](summary)] if name in _TURNS_BEHIND else []
    return _page(whole, name, [whole.title, *_period(whole)], *charts, *whole.tables, *turns)


def _period(report: Report) -> list[str]:
    """With what the findings save together."""
    return [line for line in report.summary if line.endswith(" UTC") or line.startswith("Together")]


def pictured_receipt(store: Store, prefix: str | None) -> Report:
    """Of a turn or a session, as for `show`."""
    if prefix is None:
        return _pictured_turn(store, lookup.latest(store), *among_matches(store))
    kind, id = lookup.named(store, prefix if lookup.is_turn(store, prefix) else prefix.strip())
    return _pictured_turn(store, id) if kind == "turn" else pictured_session(store, id)


def pictured_session(store: Store, session_id: str) -> Report:
    summary = of_session(store, session_id)
    page = session_receipt(summary)
    figures = headline(
        _first_row(page, "session") | {"repeats": summary.totals["repeats"]}, Column("turns", "turns", "count")
    )
    return _page(page, page.title, page.summary[1:], figures, *bands.context_bands(summary), *page.tables)


def _pictured_turn(store: Store, turn_id: str, *remarks: str) -> Report:
    summary = of_turn(store, turn_id)
    page = turn_receipt(summary)
    rows = {table.name: table.rows for table in page.tables}
    [turn], calls = rows["turn"], rows.get("calls", [])
    pictures = timeline.waterfall(turn, calls, rows.get("tool_runs", [])), bands.context_growth(summary, calls)
    figures = headline(turn, Column("duration_ms", "time", "ms"))  # in place of the summary's first line
    lines = [line for line in page.summary[1:] if line not in placing(turn)]
    return _page(page, page.title, [*lines, *remarks], figures, *pictures, _nested(store, turn_id), *page.tables)


def _nested(store: Store, turn_id: str) -> Table:
    within = store.where(Filter(turn=turn_id), Grouping())
    rows = lists.turn_rows(within, f"parent_turn_id = {literal(turn_id)}", "started_s")
    columns = [lists.TURN, Column("turn_name", "name"), Column("agent", "agent", absent="turn_id"), lists.ENDED]
    return Table("nested_turns", "Turns within this one", [*columns, CALLS, lists.TIME, COST], rows, preview=PREVIEW)


def _first_row(page: Report, name: str) -> Row:
    return next(table.rows[0] for table in page.tables if table.name == name)


def _with_several_turns(store: Store, ids: list[str]) -> list[str]:
    select = "SELECT session_id FROM sessions WHERE session_id IN $ids AND turns > 1 ORDER BY cost_usd DESC, session_id"
    return [row["session_id"] for row in store.query(select, {"ids": tuple(ids)})[:_MOST_SESSIONS]] if ids else []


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
