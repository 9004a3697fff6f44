"""Finds the accounts that a turn's calls spend from, and shares them when the turn reaches another process."""

from collections.abc import Sequence
from functools import cached_property

from msgspec import json

from turnmeter.budgets import Budget
from turnmeter.budgets.keys import Key, period_of
from turnmeter.events.calls import Call
from turnmeter.recorder.budgets import breaches
from turnmeter.recorder.budgets.ledgers import Account, Ledger, Rule, open_ledger
from turnmeter.recorder.budgets.margins import Margins
from turnmeter.recorder.budgets.reservations import Reservation
from turnmeter.recorder.budgets.tally import Left
from turnmeter.recorder.process import warn_once
from turnmeter.recorder.turns import Turn, Turns

TYPE_CHECKING = False
if TYPE_CHECKING:
    from turnmeter.recorder.budgets.sharing import SharedAccounts

Carried = list[tuple[Budget, str | None]]  # each with the id of the turn whose own it is

_MAX_WIDE_LEDGERS = 1024  # in a turn that serves many tenants
_FRESH_SECONDS = 1.0
_LOOK_SECONDS = 0.1


class Enforcer:
    def __init__(self, turns: Turns) -> None:
        self.turns = turns
        self.holding: set[Reservation] = set()
        self.margins = Margins()
        self._next_look = 0.0

    @cached_property
    def shared(self) -> "SharedAccounts":
        from turnmeter.recorder.budgets.sharing import SharedAccounts

        return SharedAccounts(self.turns, self.charge_unread_streams)

    def shared_if_any(self) -> "SharedAccounts | None":
        return vars(self).get("shared")

    def cover(self, turn: Turn, budget: Budget, shared_as: str | None = None) -> None:
        """A budget that is stated twice for a turn, as in code and in the settings, holds once."""
        if shared_as or not any(rule.depth == turn.depth and rule.budget == budget for rule in turn.rules):
            turn.rules += (Rule(budget, turn.depth, turn.started, shared_as),)

    def reserve(
        self, turn: Turn, call: Call, prompt_chars: int, agent: str | None, asks: bool, choices: int = 1
    ) -> Reservation | None:
        """None if no budget covers the call. The caller holds the lock."""
        if not (ledgers := self._ledgers(turn, agent, turn.rules)):
            return None
        reservation = Reservation(self, turn, call, prompt_chars, agent, ledgers)
        reservation.begin(asks, choices)
        return reservation

    def is_spent(self, turn: Turn) -> bool:
        now = self.turns.clock.monotonic()
        return any(ledger.reached(now) for ledger in self._own_ledgers(turn))

    def refuse_if_spent(self, turn: Turn, agent: str | None) -> None:
        with self.turns.lock:
            now = self.turns.clock.monotonic()
            for ledger in self._ledgers(turn, agent, turn.rules):
                may_be_reset = ledger.account.wide_key and now - ledger.account.answered_at > _FRESH_SECONDS
                if not may_be_reset and (reached := ledger.reached(now)):
                    raise breaches.stop(turn, ledger, *reached, agent)

    def end(self, turn: Turn) -> None:
        with self.turns.lock:
            for ledger in self._own_ledgers(turn):
                breaches.note_overspending(turn, ledger, turn.agent)

    def left(self, turn: Turn) -> Left:
        with self.turns.lock:
            ledgers = self._ledgers(turn, turn.agent, turn.rules)
        if shared := [ledger.account for ledger in ledgers if ledger.account.key]:
            self.shared.refresh(shared)
        now, least = turn.closed_at or self.turns.clock.monotonic(), dict[str, float]()
        for ledger in ledgers:
            for limit, allowed in ledger.budget.limits():
                left = max(round(allowed - ledger.spent(limit, now), 9), 0)
                least[limit] = min(left, least.get(limit, left))
        return Left(**least)

    def charge_unread_streams(self) -> None:
        if (now := self.turns.clock.monotonic()) >= self._next_look:
            self._next_look = now + _LOOK_SECONDS
            for reservation in list(self.holding):
                reservation.charge_if_unread()

    def carry(self, turn: Turn) -> Carried:
        """Moves the turn's own accounts to the store, and returns what another process needs to spend from them."""
        with self.turns.lock:
            moved = []
            for rule in turn.rules:
                if rule.budget.per == "turn" and rule.shared_as is None:
                    self._ledgers(turn, None, [rule])  # so that the store learns when the turn began
                    rule.shared_as = _at_depth(turn, rule.depth).id
                    for agent, ledger in rule.ledgers.items():
                        moved.append(self.shared.adopt(ledger.account, _turn_key(rule, agent)))
        if moved:
            self.shared.send(moved)
        return [(rule.budget, rule.shared_as) for rule in turn.rules]

    def take_over(self, turn: Turn, carried: Carried) -> None:
        """These replace the same budgets from this process's own settings."""
        budgets = [budget for budget, _ in carried]
        turn.rules = tuple(rule for rule in turn.rules if rule.depth < turn.depth or rule.budget not in budgets)
        for budget, shared_as in carried:
            self.cover(turn, budget, shared_as)

    def close(self) -> None:
        if shared := vars(self).pop("shared", None):
            shared.close()

    def disown_parent(self) -> None:
        """In a forked child, the parent's calls in flight will never end."""
        for reservation in list(self.holding):
            reservation.release()
        if shared := self.shared_if_any():
            shared.disown_parent()

    def _own_ledgers(self, turn: Turn) -> list[Ledger]:
        return self._ledgers(turn, None, [rule for rule in turn.rules if rule.budget.per == "turn"])

    def _ledgers(self, turn: Turn, agent: str | None, rules: Sequence[Rule]) -> list[Ledger]:
        ledgers = []
        for rule in rules:
            budget = rule.budget
            if not budget.covers_agent(agent):
                continue
            whose = agent if budget.agent else None
            if budget.per == "turn":
                ledgers.append(rule.ledgers.get(whose) or self._open_own(rule, whose))
            elif (value := self._value(turn, budget)) is not None:
                period = period_of(budget.window, self.turns.clock.timestamp())
                key = Key(budget.per, value, budget.window, period, budget.turn, whose)
                ledgers.append(rule.ledgers.get(key) or self._open_wide(rule, key))
        return ledgers

    def _open_own(self, rule: Rule, agent: str | None) -> Ledger:
        if rule.shared_as:
            account = self.shared.account(_turn_key(rule, agent))
        else:
            account = Account(self.turns.clock.monotonic() if agent else rule.started, budgets=(rule.budget,))
        ledger = rule.ledgers[agent] = open_ledger(rule.budget, account, rule.depth)
        return ledger

    def _open_wide(self, rule: Rule, key: Key) -> Ledger:
        if len(rule.ledgers) >= _MAX_WIDE_LEDGERS:
            rule.ledgers.clear()
        ledger = rule.ledgers[key] = open_ledger(rule.budget.for_value(key.value), self.shared.account(key), rule.depth)
        return ledger

    def _value(self, turn: Turn, budget: Budget) -> str | None:
        labels = turn.labels or {}
        if budget.per == "all":
            return ""
        if budget.per == "run":
            return self.turns.writer.run_id
        if budget.per == "session":
            return labels.get("session") or turn.root().session_id or turn.root().id or None
        if (value := labels.get(label := str(budget.label))) is None:
            warn_once("unlabelled", f"a call has no label {label!r}, so the budget per {budget.per} does not cover it")
        return value


def _at_depth(turn: Turn, depth: int) -> Turn:
    return _at_depth(turn.outer, depth) if turn.outer and turn.depth > depth else turn


def _turn_key(rule: Rule, agent: object) -> Key:
    """Each of a turn's budgets has an account of its own, as it had in memory."""
    budget = rule.budget
    limits = [f"{limit}={allowed:.15g}" for limit, allowed in budget.limits()]
    terms = limits, budget.turn, budget.agent, budget.action, float(budget.warning_share)
    return Key("turn", json.encode((rule.shared_as, agent, *terms)).decode())
