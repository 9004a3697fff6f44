"""What processes tell a budget store, and what it answers.

A store only adds, and grants a call while each sum is under its ceiling. What the ceilings are, and whether a call that
is not granted waits or is refused, is decided in the recorder.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Protocol

from msgspec import Struct

from turnmeter import settings
from turnmeter.errors import TurnmeterError

STORE_VARIABLE = "TURNMETER_BUDGET_STORE"
LEASE_SECONDS = 10  # a reservation that is not renewed for this long has lost its process
TIMEOUT_SECONDS = 2  # a store that does nothing for this long is away
RECEIPT_SECONDS = 6 * 3600  # how long a store remembers what a silent holder has sent

Amount = tuple[int, int, int]  # calls, tokens and nanodollars: whole numbers, so that no sum drifts
NOTHING: Amount = (0, 0, 0)
NO_CEILING = 2**62


class StoreSettings(Struct, frozen=True, forbid_unknown_fields=True):
    url: str | None = None  # without one, SQLite in the data directory
    when_away: Literal["allow", "refuse"] = "allow"


class Entry(Struct, array_like=True, gc=False):
    """One holder's news of one account. A holder is a process's own view of it."""

    key: str
    holder: str
    budgets: str  # as JSON, for whoever lists the accounts
    keep_seconds: int
    began: float
    added: Amount  # spent since the last entry that was answered
    total: Amount  # all that this holder has spent, by which a store can tell what it has missed or seen twice
    held: Amount  # reserved by its calls in flight
    ceilings: Amount  # the rest is for a call that asks to be sent
    charge: Amount
    hold: Amount


class Balance(Struct, array_like=True, gc=False):
    budgets: str
    began: float
    spent: Amount
    holds: list[tuple[str, Amount, float]]  # the holder, the amount, and when it lapses


class Busy(Exception):
    """Others are using the store. It works, so the caller should try again."""


class Store(Protocol):
    is_remote: bool  # whether its methods wait on the network

    def post(self, entries: Sequence[Entry]) -> tuple[bool, list[Balance]]:
        """In one step: add each entry, and then, if all are under their ceilings, each charge and hold."""

    def balances(self) -> dict[str, Balance]: ...

    def reset(self, key: str) -> None: ...

    def tidy(self) -> None:
        """Whatever is slow, for a thread that nobody waits on."""

    def close(self) -> None:
        """It opens again when it is next used."""


def plus(one: Amount, other: Amount) -> Amount:
    return one[0] + other[0], one[1] + other[1], one[2] + other[2]


def minus(one: Amount, other: Amount) -> Amount:
    return one[0] - other[0], one[1] - other[1], one[2] - other[2]


def is_under(amount: Amount, ceilings: Amount) -> bool:
    return amount[0] < ceilings[0] and amount[1] < ceilings[1] and amount[2] < ceilings[2]


def store_settings() -> StoreSettings:
    stated = settings.section("budget_store", StoreSettings, StoreSettings())
    url = (os.environ.get(STORE_VARIABLE) or stated.url or "").strip()
    if url and not url.startswith(("redis://", "rediss://", "unix://")):
        raise TurnmeterError(
            f"the budget store (${STORE_VARIABLE}, or url under [budget_store]) must begin with redis://, rediss://"
            " or unix://, for Valkey too. Leave it out to use SQLite in the data directory."
        )
    return StoreSettings(url or None, stated.when_away)


def open_store(url: str | None, root: Path) -> Store:
    """Nothing is loaded or connected until it is used."""
    if url:
        from turnmeter.budgets.redis_store import RedisStore

        return RedisStore(url)
    from turnmeter.budgets.sqlite_store import SqliteStore

    return SqliteStore(root)
