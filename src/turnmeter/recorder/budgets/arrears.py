"""What a process could not tell the budget store before it ended. It waits in the data directory for another."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import DecodeError, Struct, json

from turnmeter import segments
from turnmeter.budgets import Budget
from turnmeter.budgets.amounts import Amount
from turnmeter.budgets.keys import Key
from turnmeter.recorder.budgets.ledgers import Account
from turnmeter.recorder.process import derived_id


class _Owed(Struct):
    """The fields of an account that outlast its process. By its holder, Redis knows what did arrive, unanswered."""

    key: Key
    budgets: tuple[Budget, ...]
    spent: Amount
    stored: Amount
    holder: str
    told_spent: Amount
    told_at: float


class Arrears:
    def __init__(self, root: Path, store_url: str | None) -> None:
        self._directory, self._suffix = root / "arrears", f".{derived_id(store_url)}.json"

    def leave(self, accounts: list[Account]) -> None:
        """Raises `OSError` if the disk will not have them."""
        segments.create_directory(self._directory.parent)
        self._directory.mkdir(mode=0o700, exist_ok=True)
        draft = self._directory / os.urandom(8).hex()
        draft.write_bytes(json.encode([_fields(account) for account in accounts]))
        draft.rename(draft.with_name(draft.name + self._suffix))

    def claim(self, now: float) -> Iterator[Account]:
        """Each goes to the one process that deletes its file."""
        with suppress(OSError):
            for path in self._directory.glob(f"*{self._suffix}"):
                with suppress(OSError, DecodeError):
                    owed = json.decode(path.read_bytes(), type=list[_Owed])
                    path.unlink()
                    yield from (Account(now, **_fields(each)) for each in owed)


def _fields(account: Account | _Owed) -> dict[str, Any]:
    return {name: getattr(account, name) for name in _Owed.__struct_fields__}
