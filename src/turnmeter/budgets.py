"""Budgets as users state them. The recorder enforces them, and `check` holds recorded turns against them."""

import math
import os
from fnmatch import fnmatchcase
from typing import Literal

import msgspec

from turnmeter import settings
from turnmeter.events.calls import Call
from turnmeter.events.turns import Limit

RUN_BUDGET_VARIABLE = "TURNMETER_BUDGET"


class Budget(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """With neither `turn` nor `agent`, it applies to every outermost turn. Both take `*` as a wildcard."""

    turn: str | None = None
    agent: str | None = None
    max_calls: int | None = None
    max_tokens: int | None = None
    max_usd: float | None = None
    max_seconds: float | None = None
    action: Literal["stop", "alert"] = "stop"

    def __post_init__(self) -> None:
        if not self.limits():
            raise ValueError("a budget needs one of max_calls, max_tokens, max_usd and max_seconds")
        for limit, allowed in self.limits():
            if not 0 <= allowed < math.inf:
                raise ValueError(f"max_{limit} must be zero or more, not {allowed}")
        if self.action not in ("stop", "alert"):
            raise ValueError(f"action must be 'stop' or 'alert', not {self.action!r}")

    def limits(self) -> list[tuple[Limit, float]]:
        stated: dict[Limit, float | None] = {
            "calls": self.max_calls,
            "tokens": self.max_tokens,
            "usd": self.max_usd,
            "seconds": self.max_seconds,
        }
        return [(limit, allowed) for limit, allowed in stated.items() if allowed is not None]

    def covers_turn(self, name: str | None, outermost: bool) -> bool:
        return outermost if self.turn is None else name is not None and _matches(name, self.turn)

    def covers_agent(self, name: str | None) -> bool:
        return self.agent is None or (name is not None and _matches(name, self.agent))


def _matches(name: str, pattern: str) -> bool:
    """Only `*` is special, as in a report's filters."""
    return fnmatchcase(name, pattern.replace("[", "[[]").replace("?", "[?]"))


def configured_budgets() -> list[Budget]:
    """Those of the settings, and the one given to `turnmeter run`."""
    given = os.environ.get(RUN_BUDGET_VARIABLE)
    return settings.section("budgets", list[Budget], []) + ([msgspec.json.decode(given, type=Budget)] if given else [])


class Receipt(msgspec.Struct, frozen=True, kw_only=True):
    """What a turn had spent when it was stopped."""

    turn_id: str
    turn_name: str | None
    calls: int
    tokens: int  # estimated from sizes for calls that reported no usage
    cost_usd: float | None  # counted only under a dollar budget
    estimated: bool = False  # whether part of that is an estimate, as for a model with no price
    seconds: float
    latest_calls: tuple[Call, ...]

    def __str__(self) -> str:
        cost = "" if self.cost_usd is None else f", ${self.cost_usd:.4f}{' (partly estimated)' * self.estimated}"
        lines = [f"{self.calls} calls, {self.tokens:,} tokens{cost}, {self.seconds:.1f} s"]
        for call in self.latest_calls:
            result = " ".join(call.tool_calls) or call.error_type or call.stop_reason or call.outcome
            lines.append(f"  {call.cause or 'embedding':<16}{call.status or '-':<5}{result}")
        return "\n".join(lines)


class BudgetExceeded(Exception):
    """A model call was refused, unsent, because its turn had spent a budget."""

    def __init__(self, limit: Limit, allowed: float, receipt: Receipt) -> None:
        super().__init__(limit, allowed, receipt)
        self.limit = limit
        self.allowed = allowed
        self.receipt = receipt

    def __str__(self) -> str:
        turn = " ".join(filter(None, (self.receipt.turn_id[:8], self.receipt.turn_name)))
        return f"turn {turn} reached max_{self.limit}={self.allowed:g}: {self.receipt}"

    def __repr__(self) -> str:
        return f"BudgetExceeded(max_{self.limit}={self.allowed:g}, turn={self.receipt.turn_id})"
