"""What names an account: whose spending it counts, and in which hour, day or month."""

import time

from msgspec import Struct

from turnmeter.budgets import Window

_SECONDS = {"hour": 3600, "day": 86_400}
_DAY = _SECONDS["day"]
_IDLE_DAYS = {"turn": 1, "session": 90, "run": 90}  # there is no end to how many of these come


class Key(Struct, frozen=True, array_like=True, gc=False):
    """The limits are no part of it, so a budget that is raised or lowered keeps what it has spent."""

    per: str
    value: str  # the label's value, or the id of the session, run or turn; empty for "all"
    window: Window | None = None
    period: int = 0  # when the window began, in seconds since the Unix epoch
    turn: str | None = None  # the budget's pattern
    agent: str | None = None  # the agent's name

    def resets_at(self) -> int | None:
        if self.window == "month":
            return period_of("month", self.period + 31 * _DAY)
        return self.period + _SECONDS[self.window] if self.window else None

    def keep_seconds(self, now: float) -> int:
        """How long a store keeps the account if it is not used again. Zero is for ever."""
        if ends := self.resets_at():
            return max(int(ends - now), 0) + _DAY
        return _IDLE_DAYS.get(self.per, 0) * _DAY

    def __str__(self) -> str:
        whose = "all calls" if self.per == "all" else f"{self.per.removeprefix('label:')} {self.value!r}"
        when = {None: "", "day": " today"}.get(self.window, f" this {self.window}")
        return whose + (f", agent {self.agent}" if self.agent else "") + when


def period_of(window: Window | None, at: float) -> int:
    """When the window that holds this moment began, in UTC."""
    if window == "month":
        return period_of("day", at) - (time.gmtime(at).tm_mday - 1) * _DAY
    return int(at - at % _SECONDS[window]) if window else 0
