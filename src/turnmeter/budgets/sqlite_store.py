"""Accounts in a SQLite file in the data directory. Posting never waits for a lock or for the disk."""

import sqlite3
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import msgpack

from turnmeter import segments
from turnmeter.budgets.amounts import NOTHING, is_under, plus
from turnmeter.budgets.store import LEASE_SECONDS, TIMEOUT_SECONDS, Balance, Busy, Entry

FILE_NAME = "budgets.sqlite"

# With these, only a checkpoint syncs, and a power cut loses the last moments at most: https://sqlite.org/wal.html
_SET_UP = """
    PRAGMA page_size = 1024;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    PRAGMA wal_autocheckpoint = 0;
    CREATE TABLE IF NOT EXISTS accounts (key TEXT PRIMARY KEY, balance BLOB NOT NULL, expires REAL) WITHOUT ROWID;
"""
_WRITE = """
    INSERT INTO accounts VALUES (?, ?, ?)
    ON CONFLICT (key) DO UPDATE SET balance = excluded.balance, expires = excluded.expires
"""
_STUCK_SECONDS = 0.5
_SWEEP_SECONDS = 3600
_LOG_BYTES = 2 * 2**20
_encode, _decode = msgpack.Encoder().encode, msgpack.Decoder(Balance).decode


class SqliteStore:
    is_remote, connections = False, 0

    def __init__(self, root: Path) -> None:
        self._path = root / FILE_NAME
        self._connection: sqlite3.Connection | None = None
        self._inode = 0
        self._blocked: tuple[object, float] | None = None  # at which version of the data, and since when
        self._next_sweep = 0.0

    def _open(self) -> sqlite3.Connection:
        if self._connection is None:
            segments.create_directory(self._path.parent)
            with suppress(FileExistsError):  # closing a file that is there would drop this process's locks on it
                self._path.touch(0o600, exist_ok=False)
            connection = sqlite3.connect(self._path, timeout=0, isolation_level=None, check_same_thread=False)
            try:
                connection.executescript(_SET_UP)
            except sqlite3.Error:
                connection.close()
                raise
            self._connection, self._inode = connection, self._path.stat().st_ino
        return self._connection

    def post(self, entries: Sequence[Entry]) -> tuple[bool, list[Balance]]:
        with (connection := self._open()):
            self._begin(connection)
            now = time.time()
            balances = [self._read(entry.key) or Balance("", entry.began, NOTHING, []) for entry in entries]
            granted = _post(entries, balances, now)
            for entry, balance in zip(entries, balances, strict=True):
                row = entry.key, _encode(balance), now + entry.keep_seconds if entry.keep_seconds else None
                connection.execute(_WRITE, row)
        return granted, balances

    def _begin(self, connection: sqlite3.Connection) -> None:
        """A lock that passes between writers is only busy. One that stays where it is counts as a failure."""
        try:
            connection.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError:
            version = connection.execute("PRAGMA data_version").fetchone()
            if self._blocked is None or self._blocked[0] != version:
                self._blocked = version, time.monotonic()
            if time.monotonic() - self._blocked[1] < _STUCK_SECONDS:
                raise Busy from None
            raise
        self._blocked = None

    def _read(self, key: str) -> Balance | None:
        row = self._open().execute("SELECT balance FROM accounts WHERE key = ?", (key,)).fetchone()
        return _decode(row[0]) if row else None

    def _patient(self) -> sqlite3.Connection:
        """For commands, which may wait."""
        from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

        retrying = Retrying(
            retry=retry_if_exception_type(sqlite3.OperationalError),
            stop=stop_after_delay(TIMEOUT_SECONDS),
            wait=wait_fixed(0.01),
            reraise=True,
        )
        (connection := retrying(self._open)).execute(f"PRAGMA busy_timeout = {5000 * TIMEOUT_SECONDS}")
        return connection

    def balances(self) -> dict[str, Balance]:
        if not self._path.exists():
            return {}
        query = "SELECT key, balance FROM accounts WHERE expires IS NULL OR expires > ?"
        return {key: _decode(balance) for key, balance in self._patient().execute(query, (time.time(),))}

    def reset(self, key: str) -> None:
        with (connection := self._patient()):
            connection.execute("BEGIN IMMEDIATE")
            if balance := self._read(key):
                balance.spent, balance.began = NOTHING, time.time()
                connection.execute("UPDATE accounts SET balance = ? WHERE key = ?", (_encode(balance), key))

    def tidy(self) -> None:
        if self._connection is None:
            return
        if not self._path.exists() or self._path.stat().st_ino != self._inode:  # the others will open a new file
            self.close()
            return
        with suppress(sqlite3.OperationalError):  # someone else is writing, and will tidy too
            if (now := time.time()) >= self._next_sweep:
                self._connection.execute("DELETE FROM accounts WHERE expires < ?", (now,))
                self._next_sweep = now + _SWEEP_SECONDS
            if self._path.with_name(f"{FILE_NAME}-wal").stat().st_size > _LOG_BYTES:
                self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
                self._connection.execute("PRAGMA user_version = 1")  # the first write to an empty log syncs

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None


def _post(entries: Sequence[Entry], balances: list[Balance], now: float) -> bool:
    """Redis has to run this step itself, so its script repeats it. A test holds the two to the same answers."""
    granted = True
    for entry, balance in zip(entries, balances, strict=True):
        balance.budgets, balance.spent = entry.budgets or balance.budgets, plus(balance.spent, entry.added)
        balance.holds = [hold for hold in balance.holds if hold[0] != entry.holder and hold[2] > now]
        taken = plus(balance.spent, entry.held)
        for _, held, _ in balance.holds:
            taken = plus(taken, held)
        granted = granted and is_under(taken, entry.ceilings)
    for entry, balance in zip(entries, balances, strict=True):
        held = entry.held
        if granted:
            balance.spent, held = plus(balance.spent, entry.charge), plus(held, entry.hold)
        if held != NOTHING:
            balance.holds.append((entry.holder, held, now + LEASE_SECONDS))
    return granted
