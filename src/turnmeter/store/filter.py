"""Which events a reading covers, and how its tables are grouped."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field

from turnmeter.errors import TurnmeterError
from turnmeter.store.sql import literal

LATEST_RUN = "latest"

_GROUPS = {
    "turn": "turn_name",
    "run": "run_id",
    "agent": "agent",
    "model": "model",
    "day": "strftime(started_at, '%Y-%m-%d')",
    "hour": "strftime(started_at, '%Y-%m-%d %H:00')",
}


@dataclass(frozen=True, kw_only=True)
class Filter:
    """Every condition that is set must hold. In a name, `*` stands for any text."""

    run: str | None = None  # or LATEST_RUN
    since: float | None = None  # seconds since the Unix epoch
    until: float | None = None  # not included
    agent: str | None = None
    model: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    turn: str | tuple[str, ...] | None = None  # a whole id, or several; takes in the turns nested in them

    def __bool__(self) -> bool:
        return self != Filter()

    def predicate(self, columns: Collection[str]) -> str:
        """The conditions in SQL, for a relation with these columns. One that it has no column for is left out."""
        conditions = [
            name_is(column, name)
            for column, name in (("run_id", self.run), ("agent", self.agent), ("model", self.model))
            if name is not None and column in columns
        ]
        if self.since is not None:
            conditions.append(f"started_s >= {literal(self.since)}")
        if self.until is not None:
            conditions.append(f"started_s < {literal(self.until)}")
        if "labels" in columns:
            conditions += [name_is(_label(key), value) for key, value in self.labels.items()]
        if "outer_turn_ids" in columns and self.turn is not None:
            ids = (self.turn,) if isinstance(self.turn, str) else self.turn
            nested = " OR ".join(f"list_contains(outer_turn_ids, {literal(id)})" for id in ids)
            conditions.append(f"(turn_id IN {literal(ids)} OR {nested})")
        if "outer_turn_ids" in columns and "model" not in columns and self.model is not None:
            conditions.append(
                f"root_turn_id IN (SELECT root_turn_id FROM amended_calls WHERE {name_is('model', self.model)})"
            )
        return " AND ".join(conditions) or "true"


@dataclass(frozen=True)
class Grouping:
    by: str = "turn"  # a key of _GROUPS, or label:KEY

    def __post_init__(self) -> None:
        if self.by not in _GROUPS and not re.fullmatch("label:.+", self.by):
            raise TurnmeterError(f"Cannot group by {self.by!r}. Use {', '.join(_GROUPS)} or label:KEY.")

    @property
    def name(self) -> str:
        return self.by.removeprefix("label:")

    @property
    def expression(self) -> str:
        """The group's name in SQL, for a call or a turn."""
        key = _GROUPS.get(self.by) or _label(self.name)
        inferred = "CASE WHEN inferred THEN '(inferred)' END, " if self.by == "turn" else ""
        return f"coalesce({key}, {inferred}'(none)')"


def _label(key: str) -> str:
    return f"labels[{literal(key)}]"


def name_is(column: str, name: str) -> str:
    if "*" not in name:
        return f"{column} = {literal(name)}"
    pattern = re.sub(r"[%_\\]", r"\\\g<0>", name).replace("*", "%")
    escape = " ESCAPE '\\'" if "\\" in pattern else ""  # which is far slower
    return f"{column} LIKE {literal(pattern)}{escape}"
