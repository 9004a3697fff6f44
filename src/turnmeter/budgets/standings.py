"""What each wide budget has spent and has left, for `turnmeter budgets`, the dashboard and Prometheus."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from msgspec import Struct, json

from turnmeter import segments
from turnmeter.budgets import Budget, configured_budgets, store_settings
from turnmeter.budgets.amounts import NANO, NOTHING
from turnmeter.budgets.keys import Key, period_of
from turnmeter.budgets.store import Balance, Store, open_store
from turnmeter.errors import TurnmeterError
from turnmeter.events.turns import Limit


class Standing(Struct, frozen=True, kw_only=True):
    """One limit of one budget, for one tenant, session or run, in the present window."""

    budget: Budget  # its `per`, `window`, `turn`, `agent` and `action` take few values, unlike `key.value`
    key: Key
    limit: Limit
    allowed: float
    spent: float  # estimates included, and calls in flight only as calls

    @property
    def value(self) -> str:
        """The label's value, or the id of the session or run. Empty for "all"."""
        return self.key.value

    @property
    def left(self) -> float:
        return max(round(self.allowed - self.spent, 9), 0)

    @property
    def used(self) -> float:
        """As a share of the limit."""
        return self.spent / self.allowed if self.allowed else 1

    @property
    def resets_at(self) -> int | None:
        """In seconds since the Unix epoch."""
        return self.key.resets_at()

    def state(self, close_from: float) -> str:
        return "spent" if self.used >= 1 else "close" if self.used >= close_from else "within"


def standings(root: Path | None = None) -> list[Standing]:
    """The most used first, under the limits that were last enforced. Raises `TurnmeterError` if the store is away.

    `root` is the data directory, if not the usual one. A label's value is listed once it has made a call in the window.
    """
    now = time.time()
    with _store(root) as store:
        stored = {json.decode(key, type=Key): balance for key, balance in store.balances().items()}
    found = [
        standing
        for key, balance in stored.items()
        if key.per != "turn" and key.period == period_of(key.window, now)
        for budget in json.decode(balance.budgets or "[]", type=list[Budget])
        for standing in _of(budget, key, balance, now)
    ]
    for budget in configured_budgets():
        for value in [""] if budget.per == "all" else budget.overrides or ():
            key = Key(budget.per, value, budget.window, period_of(budget.window, now), budget.turn)
            if key not in stored and budget.agent is None:
                found += _of(budget.for_value(value), key, Balance("", now, NOTHING, []), now)
    return sorted(found, key=lambda standing: (-standing.used, standing.key.per, standing.value))


def reset(keys: set[Key]) -> None:
    """Forget what these accounts have spent. Running processes learn of it with their next call."""
    with _store(None) as store:
        for key in keys:
            store.reset(json.encode(key).decode())


def _of(budget: Budget, key: Key, balance: Balance, now: float) -> Iterator[Standing]:
    calls, tokens, nanodollars = (max(each, 0) for each in balance.spent)
    spent = {"calls": calls, "tokens": tokens, "usd": nanodollars / NANO, "seconds": round(now - balance.began, 1)}
    for limit, allowed in budget.limits():
        yield Standing(budget=budget, key=key, limit=limit, allowed=allowed, spent=spent[limit])


@contextmanager
def _store(root: Path | None) -> Iterator[Store]:
    with closing(open_store(store_settings().url, root or segments.data_directory())) as store:
        try:
            yield store
        except TurnmeterError:
            raise
        except Exception as error:
            raise TurnmeterError(f"Cannot use the budget store: {error}") from None
