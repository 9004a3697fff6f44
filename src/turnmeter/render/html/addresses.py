"""Where links lead: on the server to any page, and in a file to the pages that it holds."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Protocol
from urllib.parse import quote, urlencode

from turnmeter.render.html.leads import lead
from turnmeter.report import Dashboard, Row, Table
from turnmeter.store import Filter, Grouping

Query = tuple[tuple[str, str], ...]

FILTER = ("since", "until", "run", "agent", "model", "label")
CARRIED = (*FILTER, "by")  # from page to page


class Links(Protocol):
    """None is a place that cannot be reached from here."""

    def page(self, name: str, /, **more: str) -> str | None: ...
    def turn(self, id: str) -> str | None: ...
    def session(self, id: str) -> str | None: ...
    def row(self, table: Table, row: Row) -> str | None: ...


class Anchors:
    def __init__(self, dashboard: Dashboard) -> None:
        self._pages = dashboard.pages
        self._turns = {id: f"#turn-{number}" for number, id in enumerate(dashboard.receipts, 1)}
        self._sessions = {id: f"#session-{number}" for number, id in enumerate(dashboard.sessions, 1)}

    def page(self, name: str, /, **more: str) -> str | None:
        return f"#{name}" if name in self._pages and not more else None

    def turn(self, id: str) -> str | None:
        return self._turns.get(id)

    def session(self, id: str) -> str | None:
        return self._sessions.get(id)

    def row(self, table: Table, row: Row) -> str | None:
        return self.turn(row.get("turn_id") or "")


@dataclass(frozen=True)
class View:
    """Where on the server a visitor is."""

    name: str
    query: Query = ()
    applied: tuple[str, ...] = ()  # those of CARRIED that this page obeys
    filter: Filter = field(default_factory=Filter)
    grouping: Grouping = field(default_factory=Grouping)

    @property
    def path(self) -> str:
        return _path(self.name)

    def values(self, key: str) -> list[str]:
        return [value for each, value in self.query if each == key]

    def value(self, key: str) -> str | None:
        return next(iter(self.values(key)), None)

    def here(self, **changes: object) -> str:
        """This page with other values, or without those that are None. A list then starts from its top."""
        changes = {"page": None} | changes
        kept = [pair for pair in self.query if pair[0] not in changes]
        return _address(self.path, [*kept, *((key, str(value)) for key, value in changes.items() if value is not None)])

    def without(self, key: str, value: str) -> str:
        return _address(self.path, [pair for pair in self.query if pair != (key, value) and pair[0] != "page"])

    def page(self, name: str, /, **more: str) -> str:
        return self._to(_path(name), list(more.items()))

    def turn(self, id: str) -> str:
        """A browser would take an id of dots for a step in the path."""
        return (
            self._to("/turn/", [("id", id)])
            if id in (".", "..") or not id.isprintable()
            else self._to(f"/turn/{quote(id, safe='')}", [])
        )

    def session(self, id: str) -> str:
        return self._to("/session", [("id", id)])

    def row(self, table: Table, row: Row) -> str | None:
        match lead(table, row, self.grouping):
            case "turn", [(_, id)]:
                return self.turn(id)
            case page, pairs:
                return self._to(f"/{page}", [self._within_period(*pair) for pair in pairs])
        return None

    def _within_period(self, key: str, value: str | datetime) -> tuple[str, str]:
        """A bar at the end of a period holds only its part of that."""
        if isinstance(value, str):
            return key, value
        own = self.filter.since if key == "since" else self.filter.until
        if own is not None and (own > value.timestamp()) == (key == "since"):
            value = datetime.fromtimestamp(own, UTC)
        return key, value.replace(tzinfo=None).isoformat().removesuffix("T00:00:00")

    def _to(self, path: str, more: list[tuple[str, str]]) -> str:
        """The filter goes along, less what `more` replaces."""
        replaced = set(map(_slot, more))
        kept = [pair for pair in self.query if pair[0] in CARRIED and _slot(pair) not in replaced]
        return _address(path, [*kept, *more])


def _path(name: str) -> str:
    return {"overview": "/", "turn": "/turn/"}.get(name, f"/{name}")


def _slot(pair: tuple[str, str]) -> tuple[str, str]:
    return pair[0], pair[1].partition("=")[0] if pair[0] == "label" else ""


def _address(path: str, pairs: list[tuple[str, str]]) -> str:
    return path + (f"?{urlencode(pairs, safe=':*')}" if pairs else "")
