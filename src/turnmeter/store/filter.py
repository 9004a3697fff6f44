"""Which events a reading covers, and how its tables are grouped."""

import re
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import UTC, datetime

from turnmeter.errors import TurnmeterError
from turnmeter.store.sql import literal

LATEST_RUN = "latest"
NONE = "(none)"  # the group of what has no such name, by which it may be selected too
LABEL_TEXT = "',' || CAST(to_json(labels) AS VARCHAR)[2:] AS label_text"
GROUP_SEPARATOR = "\x1f"  # between the parts of a group's key

_NAMES = {"turn": "turn_name", "session": "session_id", "run": "run_id", "agent": "agent", "model": "model"}
# The start of the period that holds a time `{s}`, and its format. A week is named for its Monday.
_PERIODS = {
    "hour": ("{s}", "%Y-%m-%d %H:00"),
    "day": ("{s}", "%Y-%m-%d"),
    "week": ("(floor(({s} / 86400 + 3) / 7) * 7 - 3) * 86400", "%Y-%m-%d"),
    "month": ("{s}", "%Y-%m"),
}
GROUPS = (*_NAMES, *_PERIODS)
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_LAST_S = datetime.max.replace(microsecond=0, tzinfo=UTC).timestamp()


def parse_moment(text: str) -> float:
    """Seconds since the Unix epoch, which is also as far back as anything is recorded. With no zone, it is UTC."""
    plain = text.strip().lower()
    if plain == "now":
        return time.time()
    if age := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", plain):
        return max(time.time() - float(age[1]) * _SECONDS[age[2]], 0)
    try:
        moment = datetime.fromisoformat(re.sub(r"\s*(utc|gmt)$", "", plain).upper())
    except ValueError:
        forms = "a date (2026-03-01), a time (2026-03-01T14:30), an age (30m, 2h, 7d) or now"
        raise TurnmeterError(f"{text.strip()!r} is not {forms}.") from None
    return min(max(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp(), 0), _LAST_S)


@dataclass(frozen=True, kw_only=True)
class Filter:
    """Every condition that is set must hold. In a name, `*` stands for any text."""

    run: str | None = None  # or LATEST_RUN
    since: float | None = None  # seconds since the Unix epoch
    until: float | None = None  # not included
    agent: str | None = None
    model: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    turn: str | None = None  # a whole id; takes in the turns nested in it
    session: str | None = None  # a whole id

    def __bool__(self) -> bool:
        return self != Filter()

    @property
    def needs_facts(self) -> bool:
        """Whether it asks for more than roll-ups tell apart, which is agents, models and slices of time."""
        return bool(self.labels) or (self.run, self.turn, self.session) != (None, None, None)

    def predicate(self, columns: Collection[str]) -> str:
        """The conditions in SQL, for a relation with these columns. One that it has no column for is left out."""
        conditions = [
            (name_is if column == "run_id" else _is_in_group)(column, name)
            for column, name in (("run_id", self.run), ("agent", self.agent), ("model", self.model))
            if name is not None and column in columns
        ]
        if "started_at" in columns:
            conditions += [
                f"started_s {sign} {literal(time_s)}"
                for sign, time_s in ((">=", self.since), ("<", self.until))
                if time_s is not None
            ]
        if "labels" in columns:
            conditions += [_has_label(key, value, "label_text" in columns) for key, value in self.labels.items()]
        if "session_id" in columns and self.session is not None:
            conditions.append(f"session_id = {literal(self.session)}")
        if "turn_id" in columns and self.turn is not None:
            nested = f" OR list_contains(outer_turn_ids, {literal(self.turn)})" * ("outer_turn_ids" in columns)
            conditions.append(f"(turn_id = {literal(self.turn)}{nested})")
        return " AND ".join(conditions) or "true"


@dataclass(frozen=True, init=False)
class Grouping:
    keys: tuple[str, ...]  # each one of GROUPS, or label:KEY

    def __init__(self, *keys: str) -> None:
        for key in keys:
            if key not in GROUPS and not re.fullmatch("label:.+", key, re.DOTALL):
                raise TurnmeterError(f"Cannot group by {key!r}. Use {', '.join(GROUPS)} or label:KEY.")
        object.__setattr__(self, "keys", tuple(dict.fromkeys(keys)) or ("turn",))

    def __bool__(self) -> bool:
        """Whether it is another than the default."""
        return self.keys != ("turn",)

    @property
    def names(self) -> list[str]:
        return [key.removeprefix("label:") for key in self.keys]

    @property
    def labels(self) -> list[str]:
        return [key.removeprefix("label:") for key in self.keys if key not in GROUPS]

    @property
    def is_in_time(self) -> bool:
        return self.keys[0] in ("run", *_PERIODS)

    def fits(self, rollup: str) -> bool:
        """Whether the roll-up with this SQL can be grouped this way. All have names, agents and models; some, days."""
        return set(self.keys) <= {"turn", "agent", "model", *(("day", "week", "month") if "day_s" in rollup else ())}

    def expression(self, time: str = "started_s") -> str:
        """The group's key in SQL, for a call or a turn."""
        return f" || {literal(GROUP_SEPARATOR)} || ".join(_group(key, time) for key in self.keys)


def _group(key: str, time: str) -> str:
    if key in _PERIODS:
        start, format = _PERIODS[key]
        return f"strftime(make_timestamp(CAST(floor({start.format(s=time)}) * 1e6 AS BIGINT)), '{format}')"
    inferred = "CASE WHEN inferred THEN '(inferred)' END, " if key == "turn" else ""
    return f"coalesce({_NAMES.get(key) or label(key.removeprefix('label:'))}, {inferred}'{NONE}')"


def label(key: str) -> str:
    return f"labels[{literal(key)}]"


def _has_label(key: str, value: str, in_text: bool) -> str:
    """A map is slow to read, so stored facts have their labels in one text too."""
    if in_text and "*" not in value and value != NONE and re.fullmatch(r"[\w.-]+", key):
        return f"contains(label_text, concat(',', to_json({literal(key)}), ':', to_json({literal(value)})))"
    return _is_in_group(label(key), value)


def _is_in_group(column: str, name: str) -> str:
    return name_is(f"coalesce({column}, '{NONE}')" if name == NONE else column, name)


def name_is(column: str, name: str) -> str:
    if "*" not in name:
        return f"{column} = {literal(name)}"
    pattern = re.sub(r"[%_\\]", r"\\\g<0>", name).replace("*", "%")
    escape = " ESCAPE '\\'" if "\\" in pattern else ""  # which is far slower
    return f"{column} LIKE {literal(pattern)}{escape}"
