"""The record with numbers in place of the names of agents, teams and imported runs, to share only its shape.

Names are replaced in the events, and the facts are built again from those, so no report can come upon one.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from turnmeter.budgets import matches
from turnmeter.errors import TurnmeterError
from turnmeter.store import schema
from turnmeter.store.cache.census import SLICED
from turnmeter.store.cache.events import Events
from turnmeter.store.cache.slices import NO_END
from turnmeter.store.filter import Filter
from turnmeter.store.record import Source
from turnmeter.store.scope import Scope
from turnmeter.store.sql import literal

_MADE_UP_RUN = re.compile(r"[0-9a-f-]{16,}|")  # by turnmeter or as a UUID, so it tells nothing
_GAP, _HUMP = "[ _-]", "(?<=[a-z])(?=[A-Z])"  # between two words of a name
_CONTEXT_MINUTES = 24 * 60  # that are read before a period, for the conversations that were under way


@dataclass(frozen=True)
class _Place:
    """Where a column holds names."""

    kind: str
    names: str = "[{column}]"  # SQL for a list of them
    each: str = "{column}"  # SQL for one, within `rebuilt`
    rebuilt: str = "{renamed}"


def _in_records(field: str) -> _Place:
    rebuilt = f"[struct_update(x, {field} := {{renamed}}) FOR x IN {{column}}]"
    return _Place("mention", f"[x.{field} FOR x IN {{column}}]", f"x.{field}", rebuilt)


# A mention is another name that may hold an agent's or team's: frameworks name turns and hand-off tools after them.
_PLACES = {
    **dict.fromkeys(("agent", "sender", "recipient"), _Place("agent")),
    "team": _Place("team"),
    "run_id": _Place("run"),
    **dict.fromkeys(("turn_name", "tool", "server"), _Place("mention")),
    "tool_calls": _Place("mention", "{column}", "x", "[{renamed} FOR x IN {column}]"),
    "tool_results": _in_records("tool"),
    "tools": _in_records("name"),
    "labels": _Place(
        "mention", "map_values({column})", "x", "map(map_keys({column}), [{renamed} FOR x IN map_values({column})])"
    ),
}


class AnonymousRecord:
    """Its events are always in this process, so those in ClickHouse are fetched."""

    is_remote = False

    def __init__(self, events: Events, filter: Filter) -> None:
        self.place, self.scope = events.record.place, Scope(events.record.scope.engine)
        self._events = {tag: _local(events, tag, filter.since) for tag in schema.TYPES if events.has(tag)}
        self.sources = [Source(f"anonymous-{tag}", tag, relation) for tag, relation in self._events.items()]
        agents = self._names("agent")
        runs = [run for run in self._names("run") if "*" in (filter.run or "") or not _MADE_UP_RUN.fullmatch(run)]
        self.agents = _numbered("agent", agents, filter.agent)
        teams = _numbered("team", self._names("team"))
        self._aliases = {
            "agent": self.agents,
            "team": teams,
            "run": _numbered("run", runs, filter.run),
            "mention": _mentions(self._names("mention"), teams | self.agents),
        }
        self.filter = replace(
            filter,
            agent=self._wanted("agent", filter.agent),
            run=self._wanted("run", filter.run),
            labels={key: self._wanted_label(value) for key, value in filter.labels.items()},
        )

    def select(self, tag: str, sources: Sequence[Source]) -> str:
        if not sources:
            return schema.select(tag, [])
        cells = [
            f"{place.rebuilt.format(column=column, renamed=_renamed(place.each.format(column=column), aliases))}"
            f" AS {column}"
            for column, place in _PLACES.items()
            if column in schema.columns(tag) and (aliases := self._aliases[place.kind])
        ]
        replaced = f"REPLACE ({', '.join(cells)})" if cells else ""
        return f"SELECT * {replaced} FROM {self._events[tag]}"

    def _names(self, kind: str) -> list[str]:
        """In the order in which they first appear."""
        found = [
            f"SELECT unnest({place.names.format(column=column)}) AS name, started_s FROM {relation}"
            for tag, relation in self._events.items()
            for column, place in _PLACES.items()
            if place.kind == kind and column in schema.columns(tag)
        ]
        named = f"SELECT name FROM ({' UNION ALL '.join(found)}) WHERE name IS NOT NULL GROUP BY name"
        rows = self.scope.fetch(f"{named} ORDER BY min(started_s), md5(name)").rows if found else []
        return [row["name"] for row in rows]

    def _wanted(self, kind: str, name: str | None) -> str | None:
        if name is None:
            return None
        return f"{kind}-*" if "*" in name else self._aliases[kind].get(name, name)

    def _wanted_label(self, value: str) -> str:
        mentions = self._aliases["mention"]
        if "*" in value and any(matches(name, value) != matches(alias, value) for name, alias in mentions.items()):
            raise TurnmeterError(f"{value!r} matches a name that is hidden. Give the label's value in full.")
        return mentions.get(value, value)


def _local(events: Events, tag: str, since: float | None) -> str:
    spans = [(max(int(since // 60) - _CONTEXT_MINUTES, 0), NO_END)] if since and tag in SLICED else None
    select = events.stored(tag, spans)
    return events.record.scope.copy(select) if events.record.is_remote else f"({select})"


def _numbered(noun: str, names: Collection[str], wanted: str | None = None) -> dict[str, str]:
    """Those that a filter's pattern leaves out are marked, so that `NOUN-*` selects what the pattern did."""
    pattern = wanted if wanted and "*" in wanted else "*"
    return {name: f"{'' if matches(name, pattern) else 'other-'}{noun}-{n}" for n, name in enumerate(names, 1)}


def _mentions(names: Collection[str], aliases: Mapping[str, str]) -> dict[str, str]:
    """A name counts in any letter case, wherever it stands as words: `ask_tax_expert`, `askTaxExpert`."""
    named = sorted((name for name in aliases if _plain(name) and not name.isdigit()), key=len, reverse=True)
    known = {_plain(name): aliases[name] for name in named}
    spellings = (f"{_GAP}*".join(map(re.escape, filter(None, re.split(f"{_GAP}|{_HUMP}", name)))) for name in named)
    mention = re.compile(rf"(?:(?<![^\W_])|{_HUMP})(?i:{'|'.join(spellings) or '(?!)'})(?:(?![^\W_])|{_HUMP})")
    renamed = {name: mention.sub(lambda found: known.get(_plain(found[0]), "agent"), name) for name in names}
    return {name: alias for name, alias in renamed.items() if alias != name}


def _plain(name: str) -> str:
    return re.sub(_GAP, "", name).lower()


def _renamed(cell: str, aliases: Mapping[str, str]) -> str:
    cases = " ".join(f"WHEN {literal(name)} THEN {literal(alias)}" for name, alias in aliases.items())
    return f"CASE {cell} {cases} ELSE {cell} END"
