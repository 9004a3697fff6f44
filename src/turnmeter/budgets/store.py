"""What processes tell a budget store, and what it answers.

A store only adds, and grants a call while each sum is under its ceiling. What the ceilings are, and whether a call that
is not granted waits or is refused, is decided in the recorder.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from turnmeter.budgets.amounts import Amount

LEASE_SECONDS = 10  # a reservation that is not renewed for this long has lost its process
TIMEOUT_SECONDS = 2  # a store that does nothing for this long is away
RECEIPT_SECONDS = 6 * 3600  # how long a store remembers what a silent holder has sent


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
    connections: int  # how many it has made to a server

    def post(self, entries: Sequence[Entry]) -> tuple[bool, list[Balance]]:
        """In one step: add each entry, and then, if all are under their ceilings, each charge and hold.

        No two entries have the same key.
        """

    def balances(self) -> dict[str, Balance]: ...

    def reset(self, key: str) -> None: ...

    def tidy(self) -> None:
        """Whatever is slow, for a thread that nobody waits on."""

    def close(self) -> None:
        """It opens again when it is next used."""


def open_store(url: str | None, root: Path) -> Store:
    """It connects when it is first used."""
    if url:
        from turnmeter.budgets.redis_store import RedisStore

        return RedisStore(url)
    from turnmeter.budgets.sqlite_store import SqliteStore

    return SqliteStore(root)
