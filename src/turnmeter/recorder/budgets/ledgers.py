"""Accounts, and the budgets that are held against them. Whoever changes one holds the recorder's lock."""

from collections.abc import Hashable

from msgspec import Struct

from turnmeter.budgets import Budget
from turnmeter.budgets.amounts import NANO, NO_CEILING, NOTHING, Amount, is_under, minus, plus
from turnmeter.budgets.keys import Key
from turnmeter.events.calls import Call
from turnmeter.events.turns import Limit

_PLACES: dict[Limit, int] = {"calls": 0, "tokens": 1, "usd": 2}


class Account(Struct, eq=False, weakref=True):
    """What a turn, a session or a tenant has spent, as far as this process knows."""

    started: float
    key: Key | None = None  # only an account that is shared has one
    spent: Amount = NOTHING
    stored: Amount = NOTHING  # what all processes had spent when the store last answered
    held: Amount = NOTHING  # by this one's calls in flight
    held_elsewhere: Amount = NOTHING
    answered_at: float = float("-inf")
    budgets: tuple[Budget, ...] = ()  # those of its latest call
    spender: tuple[str, str | None, str | None] = ("", None, None)  # that call's turn, the turn's name, and the agent
    # What the store has been told
    name: str = ""
    holder: str = ""
    told_spent: Amount = NOTHING
    told_held: Amount = NOTHING
    told_at: float = 0.0

    @property
    def unsent(self) -> Amount:
        return minus(self.spent, self.stored)

    @property
    def taken(self) -> Amount:
        """Spent or reserved."""
        return plus(self.spent, plus(self.held, self.held_elsewhere))

    @property
    def wide_key(self) -> Key | None:
        return self.key if self.key and self.key.per != "turn" else None


class Ledger(Struct, gc=False, eq=False):
    """One budget, as it applies to one turn."""

    budget: Budget
    account: Account
    depth: int  # that of the outermost turn which it can stop
    ceilings: Amount
    metered: bool  # it limits tokens or dollars, which are known only once a call has ended
    estimated: bool = False  # part of the cost is
    surprise: Amount = NOTHING  # how far the turn's last call passed what was likely
    admitted: int = 0
    latest_calls: tuple[Call, ...] = ()
    breached: tuple[tuple[Limit, bool], ...] = ()

    def spent(self, limit: Limit, now: float) -> float:
        return now - self.account.started if limit == "seconds" else in_units(self.account.spent, limit)

    def ceilings_for(self, embedding: bool) -> Amount:
        return (NO_CEILING, *self.ceilings[1:]) if embedding else self.ceilings

    def has_room(self, used: Amount, now: float) -> bool:
        """True if this much reaches no limit, which is quicker to tell than which one is."""
        seconds = self.budget.max_seconds
        return is_under(used, self.ceilings) and (seconds is None or now - self.account.started < seconds)

    def reached(self, now: float, embedding: bool = False) -> tuple[Limit, float] | None:
        """The limit that refuses the next call."""
        if self.budget.action != "alert" and not self.has_room(self.account.spent, now):
            for limit, allowed in self.budget.limits():
                if self.spent(limit, now) >= round(allowed, 9) and not (embedding and limit == "calls"):
                    return limit, allowed
        return None

    def is_reserved(self, embedding: bool) -> bool:
        """Whether the calls in flight may spend all that is left."""
        return self.budget.action != "alert" and not is_under(self.account.taken, self.ceilings_for(embedding))

    def reserved_limit(self) -> tuple[Limit, float]:
        stated = dict(self.budget.limits())
        limit: Limit = "tokens" if self.account.taken[1] >= self.ceilings[1] else "usd"
        return limit, stated[limit]

    def would_end(self, expected: Amount, now: float) -> bool:
        """Whether a call that spends this much, at the turn's pace so far, leaves no room for another."""
        pace = (now - self.account.started) / self.admitted if self.admitted and not self.account.wide_key else 0
        seconds = self.budget.max_seconds
        is_late = seconds is not None and now + pace - self.account.started >= seconds
        used = self.account.spent if self.account.wide_key else self.account.taken  # other turns' holds go unspent
        return is_late or not is_under(plus(used, expected), self.ceilings)

    def stated(self, limit: Limit, allowed: float) -> str:
        return f"max_{limit}={allowed:g}" + (f" for {key}" if (key := self.account.wide_key) else "")


class Rule(Struct, gc=False, eq=False):
    """A budget that covers a turn and those inside it. Its ledgers are by agent, or by a wide account's key."""

    budget: Budget
    depth: int
    started: float
    shared_as: str | None = None  # the id of its turn, once that has reached another process
    ledgers: dict[Hashable, Ledger] = {}


def open_ledger(budget: Budget, account: Account, depth: int) -> Ledger:
    calls, tokens, usd = budget.max_calls, budget.max_tokens, budget.max_usd
    ceilings = (
        NO_CEILING if calls is None else int(min(calls, NO_CEILING)),
        NO_CEILING if tokens is None else int(min(tokens, NO_CEILING)),
        NO_CEILING if usd is None else round(min(usd * NANO, NO_CEILING)),
    )
    return Ledger(budget, account, depth, ceilings, tokens is not None or usd is not None)


def in_units(amount: Amount, limit: Limit) -> float:
    return amount[2] / NANO if limit == "usd" else amount[_PLACES[limit]]
