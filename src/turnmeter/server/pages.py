"""The dashboard's pages: what each takes from its address, and what it reads. No parameter is silently ignored."""

import shlex
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from turnmeter import prices
from turnmeter.analysis import TOPICS, browsing, dashboard, questions, search
from turnmeter.analysis.headroom import headroom
from turnmeter.analysis.lists import SORTS
from turnmeter.budgets.standings import standings
from turnmeter.errors import TurnmeterError
from turnmeter.render import html
from turnmeter.render.html.addresses import CARRIED, FILTER, Query, View
from turnmeter.report import Report, listed
from turnmeter.simulator import Change
from turnmeter.store import Filter, Grouping, Store

_PLACE = ("sort", "order", "page")
# The options of `turnmeter whatif`, but for `model`, which here is the filter.
_CHANGES = {"to": "model"} | {
    key: key for key in ("fix", "cache", "cap-result", "drop-tool", "keep-turns", "compact-at")
}
_REPEATED = ("label", "by", "tick", "fix", "cap-result", "drop-tool")
_LONGEST_VALUE = 2000


class Parsers(NamedTuple):
    """They read an address as the command line reads its options."""

    selection: Callable[[Query], tuple[Filter, Grouping]]
    change: Callable[[Query], Change]


class Answer(NamedTuple):
    status: int
    text: str  # the page, or where to go instead


class _Page(NamedTuple):
    read: Callable[["Pages", Store, View], Report | dict[str, Report]]
    applied: tuple[str, ...] = FILTER
    own: tuple[str, ...] = ()
    needs_record: bool = True


def _place(view: View) -> browsing.Place:
    sort, order, page = view.value("sort") or "start", view.value("order") or "desc", view.value("page") or "1"
    if sort not in SORTS:
        raise TurnmeterError(f"Cannot sort by {sort!r}. Use one of: {', '.join(SORTS)}.")
    if order not in ("asc", "desc"):
        raise TurnmeterError(f"The order is asc or desc, not {order!r}.")
    if not (page.isdecimal() and len(page) < 10 and int(page)):
        raise TurnmeterError(f"{page!r} is not the number of a page.")
    return browsing.Place(sort, order == "asc", int(page))


def _turns(site: "Pages", store: Store, view: View) -> Report:
    return browsing.turns(store, _place(view), {key: value for key, value in view.query if key in browsing.PICKS})


def _what_if(site: "Pages", store: Store, view: View) -> Report:
    return questions.what_if(store, lambda: site.parse.change(_options(view)))


def _options(view: View) -> Query:
    """A tick holds all the options of one finding's fix."""
    options = [(key, value) for key, value in view.query if key in _CHANGES]
    for tick in view.values("tick"):
        try:
            words = shlex.split(tick)
            options += zip((word.removeprefix("--") for word in words[::2]), words[1::2], strict=True)
        except ValueError:
            raise TurnmeterError(f"{tick!r} is not a fix, such as --fix unused_tools.") from None
    _check(tuple(options), tuple(_CHANGES))
    return tuple((_CHANGES[key], value) for key, value in options)


def _session(site: "Pages", store: Store, view: View) -> Report:
    return dashboard.pictured_session(store, view.value("id") or "")


def _topic(site: "Pages", store: Store, view: View) -> dict[str, Report]:
    return dashboard.one_page(store, view.name)


PAGES = {
    **dict.fromkeys(("overview", *TOPICS), _Page(_topic, CARRIED)),
    "turns": _Page(_turns, own=(*_PLACE, *browsing.PICKS)),
    "sessions": _Page(lambda _, store, view: browsing.sessions(store, _place(view)), own=_PLACE),
    "turn": _Page(lambda _, store, view: dashboard.pictured_receipt(store, view.value("id")), own=("id",)),
    "session": _Page(_session, (), ("id",)),
    "search": _Page(lambda _, store, view: search.search(store, (view.value("q") or "").strip()), (), ("q",)),
    "whatif": _Page(_what_if, own=("tick", *_CHANGES)),
    "changes": _Page(
        lambda _, store, view: questions.what_changed(store, view.value("before"), view.value("after")),
        FILTER[2:],
        ("before", "after"),
    ),
    "budgets": _Page(
        lambda site, _, view: headroom(standings(site.root), view.filter.labels), ("label",), needs_record=False
    ),
}


@dataclass
class Pages:
    root: Path
    clickhouse: str | None
    parse: Parsers

    def answer(self, name: str, query: Query) -> Answer:
        page, given = PAGES[name], tuple(pair for pair in query if pair[1])
        # An id names one whole turn, whatever the filter. A group is one of those that `by` makes.
        view = View(name, given, () if "id" in dict(given) else page.applied + ("by",) * ("group" in dict(given)))
        try:
            _check(given, (*CARRIED, *page.own))
            filter, grouping = self.parse.selection(tuple(pair for pair in view.query if pair[0] in view.applied))
        except TurnmeterError as error:
            view = replace(view, query=tuple(pair for pair in view.query if pair[0] in (*CARRIED, *page.own)))
            form = search.Choices([], [], {}) if view.applied else None
            return Answer(400, html.live(view, title="That filter cannot be used", text=str(error), choices=form))
        prices.configured.cache_clear()  # the store takes up new rates, and replays must use the same
        try:
            with Store.open(filter, grouping, self.root, self.clickhouse) as store:
                return self._read(store, replace(view, filter=filter, grouping=grouping), page)
        except TurnmeterError as error:
            return Answer(500, html.live(view, title="The data could not be read", text=str(error)))

    def _read(self, store: Store, view: View, page: _Page) -> Answer:
        missing = 404 if "id" in page.own else 200
        if page.needs_record and store.where(Filter()).is_empty() and not store.damaged:
            place = shlex.quote(str(self.root.absolute()))
            return Answer(missing, html.live(view, title="Nothing is recorded yet", place=place))
        choices = search.choices(store) if view.applied else None
        try:
            found = page.read(self, store, view)
        except TurnmeterError as error:
            is_missing = "id" in page.own or not page.needs_record or store.is_empty()
            title, status = ("Nothing matches", missing) if is_missing else ("That cannot be shown", 400)
            return Answer(status, html.live(view, title=title, text=str(error), choices=choices))
        pages = found if isinstance(found, dict) else {view.name: found}
        report = pages[view.name]
        match report.tables:
            case [table] if view.name == "search" and len(table.rows) == 1:
                return Answer(303, view.row(table, table.rows[0]) or "/")
        is_refused = report.figures.get("refusal") and any(map(view.value, page.own))
        text = html.live(view, pages=pages, choices=choices, read_at_s=time.time())
        return Answer(400 if is_refused else 200, text)


def _check(query: Query, known: tuple[str, ...]) -> None:
    for key, value in query:
        if key not in known:
            raise TurnmeterError(
                f"This page has no parameter {key!r}. For a label, write `label={key}={value}`."
                f" It takes {listed(known, len(known))}."
            )
        if key not in _REPEATED and (others := {each for name, each in query if name == key} - {value}):
            raise TurnmeterError(f"{key!r} takes one value, and is given as both {value!r} and {min(others)!r}.")
        if len(value) > _LONGEST_VALUE:
            raise TurnmeterError(f"{key!r} may have at most {_LONGEST_VALUE:,} characters.")
