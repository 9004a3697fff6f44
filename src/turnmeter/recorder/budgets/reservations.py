"""One call's claim on its budgets: reserve, then settle.

A call is counted before it is sent, and the most that it may spend is held until it ends. It goes while what is spent
and held is under each limit, waits while only holds are in the way, and is refused once the limit is spent.
"""

import math
import threading
from collections.abc import Callable, Collection

from turnmeter.budgets.amounts import NO_CEILINGS, NOTHING, Amount, minus, plus
from turnmeter.events.calls import Call
from turnmeter.recorder.budgets import breaches, charges
from turnmeter.recorder.budgets.ledgers import Account, Ledger
from turnmeter.recorder.turns import Turn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from turnmeter.recorder.budgets.enforcer import Enforcer

_RECEIPT_CALLS = 20
_MAX_WAIT_SECONDS = 600  # the SDKs' own timeout, by which the calls in the way have ended
_POLL_SECONDS = 0.02  # the calls that wait on an account ask the store about it this often between them
_UNREAD_SECONDS = 1.0


class Reservation:
    granted = False
    is_last = False  # a budget that ends in an answer has room for no call after this one
    unread_since = math.inf  # when the program last stopped reading the reply
    proceed: Callable[..., None] | None = None  # what the recorder has left to do until this is granted or refused
    _withdrawn = _priced = _must_hold = False
    _estimate = _hold = _likely = _advance = NOTHING

    def __init__(
        self, enforcer: "Enforcer", turn: Turn, call: Call, prompt_chars: int, agent: str | None, ledgers: list[Ledger]
    ) -> None:
        self._enforcer, self._turn, self._call, self._agent = enforcer, turn, call, agent
        self._lock, self._now = turn.home.lock, turn.home.clock.monotonic
        self._prompt_chars, self._began = prompt_chars, self._now()
        self._count: Amount = (0, 0, 0) if call.embedding else (1, 0, 0)
        self._spender, self._thread = (turn.id, turn.name, agent), threading.get_ident()
        self._cover(ledgers)

    def _cover(self, ledgers: list[Ledger]) -> None:
        self._ledgers = ledgers
        self._accounts: dict[Account, list[Ledger]] = {}
        for ledger in ledgers:
            self._accounts.setdefault(ledger.account, []).append(ledger)
            self._priced |= ledger.budget.max_usd is not None
            self._must_hold |= ledger.metered and ledger.budget.action != "alert"

    @property
    def _shared(self) -> list[Account]:
        return [account for account in self._accounts if account.key]

    @property
    def holds(self) -> bool:
        return self._hold != NOTHING

    @property
    def may_amend(self) -> bool:
        """Only a last call's request is ever changed, or one that has `marks`."""
        return self.is_last or bool(self._shared)

    def begin(self, asks: bool, choices: int) -> None:
        """Grants or refuses what this process can decide alone. The caller holds the lock."""
        if not asks:
            return self.grant()
        self._call.started_at = self._turn.home.clock.timestamp()  # which decides its price
        if self._must_hold:
            self._kind, self._choices = (self._call.model, self._call.max_output_tokens is not None), choices
            self._estimate = charges.at_most(self._call, self._prompt_chars, self._priced, choices)
        own = [ledger for ledger in self._ledgers if not ledger.account.key]
        if self._is_clear(own) and len(own) == len(self._ledgers):
            self.grant()
        return None

    def marks(self) -> list[str]:
        """Name its shared accounts to a proxy on the way, which may keep the same ones."""
        return [self._enforcer.shared.mark(account) for account in self._shared]

    def skip(self, marks: Collection[str]) -> None:
        """Leave out the accounts in which the sender has already counted this call."""
        shared = self._enforcer.shared
        self._cover([each for each in self._ledgers if not each.account.key or shared.mark(each.account) not in marks])

    def needs_network(self) -> bool:
        return bool(self._shared) and self._enforcer.shared.needs_network()

    def run_aside(self, work: Callable[[], None]) -> None:
        self._enforcer.shared.run_aside(work)

    def ask(self) -> bool:
        """Whether the call may go now. Raises `BudgetExceeded`. It waits on nothing but a remote store."""
        if not self._shared or (shared := self._enforcer.shared).is_away:
            with self._lock:
                return self._grant_alone()
        with self._lock:
            if self._is_known_to_wait():
                return False
            hold = self._next_hold()
            asked = {account: self._ceilings(account) for account in self._shared}
        if not shared.lock.acquire(blocking=False):
            return False
        try:
            if (allowed := shared.post(asked, self._count, hold)) is None:
                return False
            with self._lock:  # if it does not go after all, the next posting takes it back
                if self._is_clear(self._ledgers) and allowed:
                    self.grant(hold)
            return self.granted
        finally:
            shared.lock.release()

    def _grant_alone(self) -> bool:
        if self._shared and self._enforcer.shared.refuses_when_away:
            for ledger in self._ledgers:
                if ledger.account.key and ledger.budget.action != "alert":
                    raise breaches.stop(self._turn, ledger, *ledger.budget.limits()[0], self._agent, store_away=True)
        if self._is_clear(self._ledgers):
            self.grant()
        return self.granted

    def _is_known_to_wait(self) -> bool:
        """A call is refused for a shared account only on the store's own word, since it may have been reset."""
        now, embedding = self._now(), self._call.embedding
        for ledger in self._ledgers:
            if not ledger.account.key:
                if not self._is_clear([ledger]):
                    return True
            elif now - ledger.account.answered_at < _POLL_SECONDS and ledger.is_reserved(embedding):
                return not ledger.reached(now, embedding)
        return False

    def _is_clear(self, ledgers: list[Ledger]) -> bool:
        now, embedding = self._now(), self._call.embedding
        tight = [ledger for ledger in ledgers if not ledger.has_room(ledger.account.taken, now)]
        for ledger in tight:
            if reached := ledger.reached(now, embedding):
                raise breaches.stop(self._turn, ledger, *reached, self._agent)
        for ledger in tight:
            if ledger.is_reserved(embedding):
                if now - self._began > _MAX_WAIT_SECONDS:
                    raise breaches.stop(self._turn, ledger, *ledger.reserved_limit(), self._agent)
                return False
        return True

    def _ceilings(self, account: Account) -> Amount:
        """Also notes who is spending, for the store's list and for a warning."""
        ledgers, ceilings = self._accounts[account], NO_CEILINGS
        self._sign(account)
        for ledger in ledgers:
            if ledger.budget.action != "alert":
                calls, tokens, usd = ledger.ceilings_for(self._call.embedding)
                ceilings = min(ceilings[0], calls), min(ceilings[1], tokens), min(ceilings[2], usd)
        return ceilings

    def _sign(self, account: Account) -> None:
        account.budgets = tuple([ledger.budget for ledger in self._accounts[account]])
        account.spender = self._spender

    def _next_hold(self) -> Amount:
        if self._estimate == NOTHING:
            return NOTHING
        return plus(self._estimate, self._enforcer.margins.of(self._kind, self._estimate, self._at_worst))

    def _at_worst(self) -> Amount:
        return charges.at_worst(self._call, self._prompt_chars, self._priced, self._choices)

    def grant(self, hold: Amount | None = None) -> None:
        """The caller holds the lock."""
        if self._withdrawn or self.granted:
            return
        for ledger in self._ledgers:
            if ledger.budget.action == "answer" and not self._call.embedding:
                self._likely = charges.likely(self._call, self._prompt_chars, self._priced)
                _, tokens, usd = plus(self._likely, ledger.surprise)
                self.is_last |= ledger.would_end((1, tokens * 5 // 4, usd * 5 // 4), self._now())
                ledger.admitted += 1
        self.granted, self._hold = True, self._next_hold() if hold is None else hold
        if self.holds:
            self._enforcer.holding.add(self)
        for account in self._accounts:
            if account.key:
                self._sign(account)
        self._add(self._count, self._hold)

    def _add(self, spent: Amount, held: Amount) -> None:
        for account in self._accounts:
            before, account.spender = account.spent, self._spender
            account.spent, account.held = plus(before, spent), plus(account.held, held)
            if account.key:
                self._enforcer.shared.watch(account)
            elif account.budgets[0].warn_at:  # an account that is not shared has one budget
                breaches.warn(self._turn.home.alerts, account, before, account.spent)

    def release(self, spent: Amount = NOTHING) -> None:
        """In one step, so that nobody finds room between the two."""
        self._enforcer.holding.discard(self)
        hold, advance, self._hold, self._advance = self._hold, self._advance, NOTHING, NOTHING
        self._add(minus(spent, advance), minus(NOTHING, hold))

    def settle(self, call: Call, in_place_of: Call | None = None) -> None:
        """Charge a call that has ended, or one whose usage has come late. The caller holds the lock."""
        amount, estimated = charges.charge(call, self._priced)
        self.release(minus(amount, charges.charge(in_place_of, self._priced)[0]) if in_place_of else amount)
        if self._estimate != NOTHING:
            self._enforcer.margins.learn(self._kind, self._estimate, amount, is_reply=call.outcome == "ok")
        for ledger in self._ledgers:
            if in_place_of:
                ledger.latest_calls = tuple(each for each in ledger.latest_calls if each is not in_place_of)
            ledger.latest_calls = (*ledger.latest_calls[1 - _RECEIPT_CALLS :], call)
            ledger.estimated |= estimated
            if self._likely != NOTHING and call.outcome == "ok":
                ledger.surprise = charges.excess(amount, self._likely)
            breaches.note_overspending(self._turn, ledger, call.agent)

    def withdraw(self) -> None:
        """It was never sent, or was no call."""
        with self._lock:
            if self.granted and not self._withdrawn:
                self.release(minus(NOTHING, self._count))
            self._withdrawn = True
        if self.granted and (shared := self._shared):
            self._enforcer.shared.send(shared)

    def publish(self) -> None:
        """Tell the store what was settled. Tokens that no budget limits can go with the next posting."""
        if (shared := self._shared) and any(ledger.metered for ledger in self._ledgers):
            self._enforcer.shared.send(shared)

    def charge_if_unread(self) -> None:
        if self._now() - self.unread_since > _UNREAD_SECONDS:
            self._stop_holding()

    def unblock(self, blocks_loop: bool) -> None:
        """Some calls cannot end while this one waits for them: an unread stream, and those of a loop that it blocks."""
        self._enforcer.charge_unread_streams()
        if blocks_loop and any(ledger.is_reserved(self._call.embedding) for ledger in self._ledgers):
            for other in list(self._enforcer.holding):
                if other._thread == self._thread and other._accounts.keys() & self._accounts.keys():
                    other._stop_holding()

    def _stop_holding(self) -> None:
        """It is charged what is likely instead, until it ends."""
        with self._lock:
            if self.holds:
                self.release(advance := charges.likely(self._call, self._prompt_chars, self._priced))
                self._advance = advance
