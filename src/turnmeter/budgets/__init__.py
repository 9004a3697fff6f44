"""Budgets as users state them. The recorder enforces them, and `check` holds recorded turns against them."""

import math
import os
import re
from fnmatch import fnmatchcase
from typing import Literal, get_args

import msgspec
from msgspec.structs import force_setattr, replace

from turnmeter import settings
from turnmeter.errors import TurnmeterError
from turnmeter.events.calls import Call
from turnmeter.events.turns import Limit

RUN_BUDGET_VARIABLE = "TURNMETER_BUDGET"
STORE_VARIABLE = "TURNMETER_BUDGET_STORE"

Action = Literal["stop", "answer", "alert"]
Window = Literal["hour", "day", "month"]

_SCOPES = ("turn", "session", "run", "all")
_WARN_AT = 0.8
_EXAMPLES = {
    "window": 'window = "hour", "day" or "month"',
    "action": 'action = "stop", "answer" or "alert"',
    "max_usd": "max_usd = 0.25",
    "overrides": 'overrides."acme.com".max_usd = 200',
}


class Limits(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    max_calls: int | None = None
    max_tokens: int | None = None
    max_usd: float | None = None
    max_seconds: float | None = None

    def __post_init__(self) -> None:
        if not (limits := self.limits()):
            raise ValueError("a budget needs one of max_calls, max_tokens, max_usd and max_seconds")
        for limit, allowed in limits:
            number = _as_float(f"max_{limit}", allowed)
            if number == math.inf:
                raise ValueError(f"max_{limit} must be finite; for no limit, give a very large number")
            if not number >= 0:
                raise ValueError(f"max_{limit} must be zero or more, not {allowed}")
            force_setattr(self, f"max_{limit}", math.ceil(number) if limit in ("calls", "tokens") else number)

    def limits(self) -> list[tuple[Limit, float]]:
        stated: dict[Limit, float | None] = {
            "calls": self.max_calls,
            "tokens": self.max_tokens,
            "usd": self.max_usd,
            "seconds": self.max_seconds,
        }
        return [(limit, allowed) for limit, allowed in stated.items() if allowed is not None]


class Budget(Limits, frozen=True, kw_only=True):
    """With neither `turn` nor `agent`, it applies to every outermost turn. Both take `*` as a wildcard."""

    turn: str | None = None
    agent: str | None = None
    per: str = "turn"  # any other makes it a wide budget
    window: Window | None = None
    overrides: dict[str, Limits] | None = None  # by the label's value, or the session
    action: Action = "stop"
    warn_at: float | None = None  # a share of each limit

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.action not in ("stop", "answer", "alert"):
            raise ValueError(f"action must be 'stop', 'answer' or 'alert', not {self.action!r}")
        _check_per(self.per)
        if self.window not in (None, "hour", "day", "month"):
            raise ValueError(f"window must be 'hour', 'day' or 'month', not {self.window!r}")
        if self.window and self.per == "turn":
            raise ValueError("a window needs a per that is wider than a turn, such as 'all' or 'label:tenant'")
        if self.overrides and not (self.label or self.per == "session"):
            raise ValueError("overrides need per to be 'label:KEY' or 'session'")
        if self.warn_at is not None:
            force_setattr(self, "warn_at", _as_float("warn_at", self.warn_at))
            if not 0 <= self.warn_at <= 1:
                raise ValueError(f"warn_at is a share from 0 to 1, such as 0.8, not {self.warn_at:g}")

    @property
    def label(self) -> str | None:
        return self.per.partition(":")[2] or None

    @property
    def scope(self) -> str | None:
        """A wide budget's, in words that name no tenant."""
        whose = "all calls" if self.per == "all" else f"each {self.label or self.per}"
        return None if self.per == "turn" else whose + (f" each {self.window}" if self.window else "")

    @property
    def warning_share(self) -> float:
        """Zero for no warning."""
        return self.warn_at if self.warn_at is not None else 0 if self.per == "turn" else _WARN_AT

    def for_value(self, value: str) -> "Budget":
        """An override replaces only the limits that it states."""
        if not self.overrides:
            return self
        own = self.overrides[value].limits() if value in self.overrides else []
        return replace(self, overrides=None, **{f"max_{limit}": allowed for limit, allowed in own})

    def covers_turn(self, name: str | None, outermost: bool) -> bool:
        return outermost if self.turn is None else name is not None and matches(name, self.turn)

    def covers_agent(self, name: str | None) -> bool:
        return self.agent is None or (name is not None and matches(name, self.agent))


def _as_float(name: str, number: float) -> float:
    """Code may give any kind of number, such as a database's `Decimal`."""
    if not hasattr(number, "__float__"):
        raise TypeError(f"{name} must be a number, not {number!r}")
    try:
        return float(number)
    except OverflowError:
        raise ValueError(f"{name} is too large") from None


def _check_per(per: str) -> None:
    kind, _, label = str(per).partition(":")
    if per in _SCOPES or (kind == "label" and re.fullmatch(r"[^\s,]([^,]*[^\s,])?", label)):
        return
    word = (label or kind).strip().lower()
    if "," in str(per):
        hint = "state a budget for each, or one for a label that joins them"
    elif word in get_args(Window):
        hint = f"for each {word}, give window={word!r}"
    else:
        hint = f"did you mean {word if word in _SCOPES else 'label:' + word!r}?"
    raise ValueError(f"per must be 'turn', 'session', 'run', 'all' or 'label:KEY', not {per!r}; {hint}")


def matches(name: str, pattern: str) -> bool:
    """Only `*` is special, as in a report's filters."""
    return fnmatchcase(name, pattern.replace("[", "[[]").replace("?", "[?]"))


def configured_budgets() -> list[Budget]:
    """Those of the settings, and the one given to `turnmeter run`."""
    given = os.environ.get(RUN_BUDGET_VARIABLE)
    stated = settings.section("budgets", list[Budget], [], _EXAMPLES)
    return [*stated, msgspec.json.decode(given, type=Budget)] if given else stated


class StoreSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    url: str | None = None  # without one, SQLite in the data directory
    when_away: Literal["allow", "refuse"] = "allow"


def store_settings() -> StoreSettings:
    stated = settings.section("budget_store", StoreSettings, StoreSettings())
    url = (os.environ.get(STORE_VARIABLE) or stated.url or "").strip()
    if url and not url.startswith(("redis://", "rediss://", "unix://")):
        raise TurnmeterError(
            f"the budget store (${STORE_VARIABLE}, or url under [budget_store]) must begin with redis://, rediss://"
            " or unix://, for Valkey too. Leave it out to use SQLite in the data directory."
        )
    return StoreSettings(url or None, stated.when_away)


class Receipt(msgspec.Struct, frozen=True, kw_only=True):
    """What had been spent when a turn was stopped: by the turn, or by all who share a wide budget."""

    turn_id: str
    turn_name: str | None
    calls: int
    tokens: int  # estimated from sizes for calls that reported no usage
    cost_usd: float | None  # counted only under a dollar budget
    estimated: bool = False  # whether part of that is an estimate, as for a model with no price
    seconds: float
    latest_calls: tuple[Call, ...]  # the turn's own
    per: str = "turn"
    value: str | None = None  # the label's value, or the id of the session or run
    resets_at: float | None = None  # in seconds since the Unix epoch
    scope: str | None = None  # a wide budget's, in words
    store_away: bool = False  # nothing need be spent: the settings refuse calls that the store cannot count

    def __str__(self) -> str:
        cost = "" if self.cost_usd is None else f", ${self.cost_usd:.4f}{' (partly estimated)' * self.estimated}"
        lines = [f"{self.calls} calls, {self.tokens:,} tokens{cost}, {self.seconds:.1f} s"]
        for call in self.latest_calls:
            result = " ".join(call.tool_calls) or call.error_type or call.stop_reason or call.outcome
            lines.append(f"  {call.cause or 'embedding':<16}{call.status or '-':<5}{result}")
        return "\n".join(lines)


class BudgetExceeded(Exception):
    """A model call was refused, unsent, because a budget that covers it was spent."""

    def __init__(self, limit: Limit, allowed: float, receipt: Receipt) -> None:
        super().__init__(limit, allowed, receipt)
        self.limit = limit
        self.allowed = allowed
        self.receipt = receipt

    def __str__(self) -> str:
        turn = " ".join(filter(None, (self.receipt.turn_id[:8], self.receipt.turn_name)))
        stated = f"max_{self.limit}={self.allowed:.15g}" + (f" for {self.receipt.scope}" if self.receipt.scope else "")
        if self.receipt.store_away:
            return f"turn {turn} cannot be held to {stated}, as the budget store is away"
        return f"turn {turn} reached {stated}: {self.receipt}"

    def __repr__(self) -> str:
        return f"BudgetExceeded(max_{self.limit}={self.allowed:.15g}, turn={self.receipt.turn_id})"
