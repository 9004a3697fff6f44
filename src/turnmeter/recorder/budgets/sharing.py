"""Keeps this process's view of each shared account in step with the store.

A caller posts by itself where it can. A thread of ours posts for event loops if the store is remote, renews the leases
of calls in flight, and catches up after the store was away. Nothing here waits with the recorder's lock held.
"""

import os
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from contextvars import Context
from queue import Empty, SimpleQueue
from weakref import WeakKeyDictionary, WeakSet

from msgspec import json

from turnmeter.budgets.amounts import NO_CEILINGS, NOTHING, Amount, minus, plus
from turnmeter.budgets.keys import Key
from turnmeter.budgets.store import (
    LEASE_SECONDS,
    RECEIPT_SECONDS,
    TIMEOUT_SECONDS,
    Balance,
    Busy,
    Entry,
    open_store,
)
from turnmeter.errors import TurnmeterError
from turnmeter.recorder.budgets import breaches
from turnmeter.recorder.budgets.arrears import Arrears
from turnmeter.recorder.budgets.ledgers import Account
from turnmeter.recorder.budgets.loops import this_event_loop
from turnmeter.recorder.process import derived_id, warn_once
from turnmeter.recorder.recent import Recent
from turnmeter.recorder.turns import Turns

_MAX_ACCOUNTS = 10_000  # one that is forgotten is read from the store again
_BATCH = 200
_TICK_SECONDS = 0.5
_RETRY_SECONDS = 0.002


class SharedAccounts:
    def __init__(self, turns: Turns, each_tick: Callable[[], None]) -> None:
        self._turns, self._each_tick = turns, each_tick
        turns.finish_setting_up()
        settings, root = turns.store_settings, turns.writer.root
        self.refuses_when_away = settings.when_away == "refuse"
        self._place, self._store = settings.url or str(root), open_store(settings.url, root)
        self._by_key: Recent[Key, Account] = Recent(_MAX_ACCOUNTS)
        self._all: WeakSet[Account] = WeakSet()
        self._warned_alone: WeakKeyDictionary[Account, Amount] = WeakKeyDictionary()  # up to here, with the store away
        self._arrears = Arrears(root, settings.url)
        self._closed, self._connections = False, 0
        self._start_afresh()
        self._take_on_arrears()

    def _start_afresh(self) -> None:
        self.lock = threading.Lock()  # one posting at a time; it is only ever tried, which suits greenlets too
        self.is_away = False
        self._forking: int | None = None
        self._failing_since: float | None = None
        self._watched: set[Account] = set()
        self._to_retell: set[Account] = set()
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._thread: threading.Thread | None = None

    def account(self, key: Key) -> Account:
        return self._by_key.use(key, lambda: self.adopt(Account(self._turns.clock.monotonic()), key))

    def adopt(self, account: Account, key: Key) -> Account:
        account.key, account.name, account.holder = key, json.encode(key).decode(), _new_holder()
        self._by_key[key] = account
        self._all.add(account)
        return account

    def _take_on_arrears(self) -> None:
        """A process that starts during an outage thereby counts on from where the last one stopped."""
        for account in self._arrears.claim(self._turns.clock.monotonic()):
            assert account.key
            account.name = json.encode(account.key).decode()
            with self._turns.lock:
                if account.key not in self._by_key:
                    self._by_key[account.key] = account
                self._all.add(account)
                self.watch(account)
            self._jobs.put(None)

    def mark(self, account: Account) -> str:
        return derived_id(self._place, account.name)

    def watch(self, account: Account) -> None:
        """Until the store knows all about it. The caller holds the recorder's lock."""
        self._watched.add(account)
        self._start_thread()
        if self.is_away:
            breaches.warn(self._turns.alerts, account, self._warned_alone.get(account, account.stored), account.spent)
            self._warned_alone[account] = account.spent

    def needs_network(self) -> bool:
        return self._store.is_remote and not self.is_away

    def run_aside(self, work: Callable[[], None]) -> None:
        with self._turns.lock:
            self._start_thread()
        self._jobs.put(work) if self._thread else work()

    def send(self, accounts: list[Account]) -> None:
        """Post these now if that holds up nobody else, and otherwise soon."""
        on_loop = this_event_loop()
        is_locked = self._turns.lock._is_owned()  # type: ignore[attr-defined]  # as when the collector closes a stream
        may_post = not (is_locked or self._failing_since or (on_loop and self._store.is_remote))
        if not (may_post and self._post_within(accounts, 0 if on_loop else TIMEOUT_SECONDS / 20)):
            with self._turns.lock:
                for account in accounts:
                    self.watch(account)
            self._jobs.put(None)

    def refresh(self, accounts: list[Account]) -> None:
        """An event loop makes do with the last answer of a remote store, if there has been one."""
        if this_event_loop() and all(account.told_at for account in accounts):
            self.send(accounts)
        elif not self.is_away:
            self._post_within(accounts, TIMEOUT_SECONDS / 20)

    def _post_within(self, accounts: Iterable[Account], seconds: float) -> bool:
        for _ in range(1 + int(seconds / _RETRY_SECONDS)):
            if self.lock.acquire(blocking=False):
                try:
                    started = time.monotonic()
                    if self.post(dict.fromkeys(accounts, NO_CEILINGS)) is not None:
                        return True
                finally:
                    self.lock.release()
                if self._store.is_remote or time.monotonic() - started > seconds:
                    break
            if seconds:
                time.sleep(_RETRY_SECONDS)
        return False

    def post(self, ceilings: Mapping[Account, Amount], charge: Amount = NOTHING, hold: Amount = NOTHING) -> bool | None:
        """Whether the store granted the charge and the hold, or None if it did not answer. The caller holds `lock`.

        The accounts are left as they were without that call, which its reservation then adds.
        """
        clock = self._turns.clock
        now, wall = clock.monotonic(), time.time()
        with self._turns.lock:
            entries = [_entry(account, under, charge, hold, now, wall) for account, under in ceilings.items()]
        try:
            granted, balances = self._store.post(entries)
        except Busy:
            self._failing_since = None
            return None
        except Exception as error:
            self._note_failure(error, now)
            return None
        self._failing_since, self.is_away = None, False
        charge, hold = (charge, hold) if granted else (NOTHING, NOTHING)
        with self._turns.lock:
            if self._store.connections != self._connections:  # it may have come back without its data
                self._connections = self._store.connections
                self._to_retell = {each for each in list(self._all) if wall - each.told_at < RECEIPT_SECONDS / 2}
            self._to_retell.difference_update(ceilings)
            for account, entry, balance in zip(ceilings, entries, balances, strict=True):
                _apply(account, entry, balance, charge, hold)
                account.answered_at, account.told_at, account.started = now, wall, now - (wall - balance.began)
                self.watch(account)
                before = minus(balance.spent, plus(entry.added, charge))
                if self._warned_alone:
                    before = max(before, self._warned_alone.pop(account, before))
                breaches.warn(self._turns.alerts, account, before, balance.spent)
        return granted

    def _note_failure(self, error: Exception, now: float) -> None:
        """A store that is only restarting is waited for, so that the count stays exact."""
        self._failing_since = self._failing_since or now
        is_set_up_wrong = isinstance(error, TurnmeterError)
        with self._turns.lock:
            self._start_thread()
            if self.is_away or not (is_set_up_wrong or time.monotonic() - self._failing_since >= TIMEOUT_SECONDS):
                return
            self.is_away = True
            for account in list(self._all):
                account.held_elsewhere = NOTHING
        what = "calls under shared budgets are refused" if self.refuses_when_away else "each process counts alone"
        why = error if is_set_up_wrong else type(error).__name__
        self._turns.alerts.send("budget_store", f"the budget store is away ({why}): {what} until it is back")

    def _start_thread(self) -> None:
        if self._thread is None:
            self._thread = threading.Thread(target=self._work, name="turnmeter-budgets", daemon=True)
            try:
                Context().run(self._thread.start)  # in no turn
            except RuntimeError:  # at a limit on threads, or during shutdown
                self._thread = None

    def _work(self) -> None:
        next_tick, is_behind = time.monotonic() + _TICK_SECONDS, False
        while not self._closed:
            try:
                job = self._jobs.get(timeout=_RETRY_SECONDS if is_behind else max(next_tick - time.monotonic(), 0))
            except Empty:
                job = None
            try:
                if job:
                    job()
                if is_tick := time.monotonic() >= next_tick:
                    self._each_tick()
                    self._tidy()
                if (is_tick or not (job or self._failing_since)) and not self._closed:
                    is_behind = not self._catch_up(0) and not self._failing_since
            except Exception as error:
                self._turns.writer.internal_error(error)
            if time.monotonic() >= next_tick:
                next_tick = time.monotonic() + _TICK_SECONDS

    def _catch_up(self, seconds: float) -> bool:
        now = self._turns.clock.monotonic()
        with self._turns.lock:
            if self._failing_since:
                due = list(self._watched)
            else:
                due = [*self._to_retell.union(account for account in self._watched if _has_news(account, now))]
                self._watched = {*due, *(account for account in self._watched if account.held != NOTHING)}
        batches = _batches(due) or [[]] * bool(self._failing_since)  # an empty one asks whether the store is back
        return all(self._post_within(batch, seconds) for batch in batches)

    def _tidy(self) -> None:
        if self.lock.acquire(blocking=False):
            try:
                with suppress(OSError):
                    self._store.tidy()
                if not (self._failing_since or self._closed):
                    self._take_on_arrears()
            finally:
                self.lock.release()

    def close(self) -> None:
        self._closed = True
        self._jobs.put(None)
        self._catch_up(TIMEOUT_SECONDS)
        is_quiet = self.lock.acquire(timeout=TIMEOUT_SECONDS)
        try:
            self._leave_arrears()
        finally:
            if is_quiet:
                self._store.close()
                self.lock.release()

    def _leave_arrears(self) -> None:
        with self._turns.lock:
            if owing := [account for account in list(self._all) if account.unsent != NOTHING]:
                try:
                    self._arrears.leave(owing)
                except OSError:
                    warn_once("budget_store", "the budget store is away, and what this process last spent is lost")
                    return
                warn_once("budget_store", "the budget store is away, so another process will report this one's spend")
                for account in owing:
                    _disown(account)

    def before_fork(self) -> None:
        """SQLite forbids carrying a connection across a fork: https://sqlite.org/howtocorrupt.html"""
        if not self._store.is_remote:
            self.lock.acquire()
            self._forking = threading.get_ident()
            self._store.close()

    def after_fork(self) -> None:
        if self._forking == threading.get_ident():
            self._forking = None
            self.lock.release()

    def disown_parent(self) -> None:
        self._start_afresh()
        self._store.close()  # after a fork that Python was not told of
        for account in list(self._all):
            _disown(account)


def _disown(account: Account) -> None:
    """Another process will tell the store what has been spent so far."""
    account.stored, account.held = account.spent, NOTHING
    account.holder, account.told_spent, account.told_held = _new_holder(), NOTHING, NOTHING


def _batches(accounts: list[Account]) -> list[list[Account]]:
    """A posting names a key once, but a process may have two accounts for it: one that it forgot, or one in arrears."""
    batches: list[dict[str, Account]] = []
    for account in accounts:
        if not batches or len(batches[-1]) == _BATCH or account.name in batches[-1]:
            batches.append({})
        batches[-1][account.name] = account
    return [list(batch.values()) for batch in batches]


def _new_holder() -> str:
    return os.urandom(8).hex()


def _entry(account: Account, ceilings: Amount, charge: Amount, hold: Amount, now: float, wall: float) -> Entry:
    assert account.key
    if account.told_spent != NOTHING and wall - account.told_at > RECEIPT_SECONDS / 2:
        # The store is about to forget this holder, and would then count all that it spent again.
        account.holder, account.told_spent = _new_holder(), NOTHING
    return Entry(
        account.name,
        account.holder,
        json.encode(account.budgets).decode() if account.budgets else "",
        account.key.keep_seconds(wall),
        wall - (now - account.started),
        account.unsent,
        plus(account.told_spent, account.unsent),
        account.held,
        ceilings,
        charge,
        hold,
    )


def _apply(account: Account, entry: Entry, balance: Balance, charge: Amount, hold: Amount) -> None:
    unsent = minus(account.unsent, plus(entry.added, charge))
    account.stored, account.spent = balance.spent, plus(balance.spent, unsent)
    account.told_spent, account.told_held = plus(entry.total, charge), plus(entry.held, hold)
    account.held_elsewhere = NOTHING
    for holder, held, _ in balance.holds:
        if holder != account.holder:
            account.held_elsewhere = plus(account.held_elsewhere, held)


def _has_news(account: Account, now: float) -> bool:
    lease_is_old = account.held != NOTHING and now - account.answered_at > LEASE_SECONDS / 5
    return account.unsent != NOTHING or account.held != account.told_held or lease_is_old or not account.told_at
