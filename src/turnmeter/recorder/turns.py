"""A live turn, and the budgets that it spends from."""

import time
from collections.abc import Iterable
from typing import Literal, TypeVar

from turnmeter.budgets import Budget, BudgetExceeded
from turnmeter.events.base import TurnEvent
from turnmeter.events.calls import Call
from turnmeter.events.turns import Breach, Limit
from turnmeter.events.turns import Turn as TurnEnd
from turnmeter.recorder.alerts import alert
from turnmeter.recorder.ledgers import Ledger
from turnmeter.recorder.process import lock, new_id
from turnmeter.recorder.writer import writer

E = TypeVar("E", bound=TurnEvent)
# A joined turn was opened, and will be closed, by another process.
Origin = Literal["marked", "framework", "inferred", "joined"]
Account = tuple["Turn", Ledger]  # a ledger, and the turn that it stops

_MAX_TOOL_ANSWERS = 1024

_rules: list[tuple[Budget, list[tuple[Limit, float]]]] = []


def set_budgets(budgets: Iterable[Budget]) -> None:
    """The budgets that apply to turns by name or agent, beside those given in code."""
    _rules[:] = [(budget, budget.limits()) for budget in budgets]


class Turn:
    agent: str | None = None
    labels: dict[str, str] | None = None
    outer_ids: tuple[str, ...] = ()
    accounts: tuple[Account, ...] = ()  # its own and those of the turns around it
    stopped: BudgetExceeded | None = None
    used = False
    awaits_tools = False  # its last call asked for one
    closed_at: float | None = None
    failed_at = float("-inf")  # when a call last failed or was refused
    _end_event_id: str | None = None
    _agent_ledgers: dict[tuple[int, str], Ledger] | None = None
    _tool_answers: dict[int, int] | None = None

    def __init__(
        self, origin: Origin, name: str | None = None, outer: "Turn | None" = None, budget: Budget | None = None
    ) -> None:
        self.id = new_id()
        self.origin = origin
        self.name = name
        self.outer = outer
        self.started_at = time.time()
        self.started = time.monotonic()
        if outer:
            self.outer_ids = (*outer.outer_ids, outer.id)
            self.agent, self.labels, self.accounts = outer.agent, outer.labels, outer.accounts
        if budget:
            self.accounts += ((self, Ledger(budget, budget.limits(), self.started)),)
        for rule, limits in _rules:
            if rule.agent is None and rule.covers_turn(name, outer is None):
                self.accounts += ((self, Ledger(rule, limits, self.started)),)

    def resume(self, earlier: "Turn") -> None:
        """A framework run that only carries on an earlier one, in the program's own loop, is the same turn."""
        self.id, self.name = earlier.id, earlier.name or self.name
        self._end_event_id = earlier._end_event_id
        self.started_at, self.started = earlier.started_at, earlier.started
        self.accounts = tuple((self, ledger) for _, ledger in earlier.accounts) or self.accounts
        self._agent_ledgers, self._tool_answers = earlier._agent_ledgers, earlier._tool_answers

    def stamp(self, event: E, agent: str | None) -> E:
        event.turn_id, event.outer_turn_ids, event.turn_name = self.id, self.outer_ids, self.name
        event.inferred, event.agent, event.labels = self.origin == "inferred", agent, self.labels
        self.used = True
        return event

    def count_tool_answer(self, fingerprint: int) -> int:
        """How often the turn had seen this tool, arguments and result before."""
        if self._tool_answers is None or len(self._tool_answers) >= _MAX_TOOL_ANSWERS:
            self._tool_answers = {}
        seen = self._tool_answers[fingerprint] = self._tool_answers.get(fingerprint, -1) + 1
        return seen

    def accounts_for(self, agent: str | None) -> tuple[Account, ...]:
        if agent is None or not _rules:
            return self.accounts
        accounts, turn = self.accounts, self
        while True:
            for number, (rule, limits) in enumerate(_rules):
                if rule.agent and rule.covers_agent(agent) and rule.covers_turn(turn.name, turn.outer is None):
                    ledgers = turn._agent_ledgers = turn._agent_ledgers or {}
                    if (number, agent) not in ledgers:
                        ledgers[number, agent] = Ledger(rule, limits, time.monotonic())
                    accounts += ((turn, ledgers[number, agent]),)
            if turn.outer is None:
                return accounts
            turn = turn.outer

    def refuse_if_spent(self, accounts: tuple[Account, ...], agent: str | None, is_call: bool = True) -> None:
        """The caller holds the lock, and counts its call before letting go."""
        for owner, ledger in accounts:
            if ledger.budget.action == "stop":
                for limit, allowed in ledger.limits:
                    spent = ledger.spent(limit)
                    if (spent is None or spent >= allowed) and (is_call or limit != "calls"):
                        owner._breach(ledger, limit, allowed, agent, stopped=True)
                        raise self._stop(owner, BudgetExceeded(limit, allowed, ledger.receipt(owner.id, owner.name)))

    def _stop(self, owner: "Turn", error: BudgetExceeded) -> BudgetExceeded:
        self.failed_at = time.monotonic()
        turn: Turn | None = self
        while turn:
            turn.stopped = BudgetExceeded(*error.args)  # a copy, so that no traceback keeps the user's frames alive
            turn = None if turn is owner else turn.outer
        return error

    def settle(self, accounts: tuple[Account, ...], call: Call | None) -> None:
        """Add a finished call, and tell of any limit that is now overshot. The caller holds the lock."""
        for owner, ledger in accounts:
            if call:
                ledger.add(call)
            for limit, allowed in ledger.limits:
                spent = ledger.spent(limit)
                if spent is None or spent > allowed:
                    owner._breach(ledger, limit, allowed, call.agent if call else self.agent, stopped=False)

    def _breach(self, ledger: Ledger, limit: Limit, allowed: float, agent: str | None, stopped: bool) -> None:
        if (limit, stopped) in ledger.breached or (limit, True) in ledger.breached:
            return
        ledger.breached += ((limit, stopped),)
        spent = ledger.spent(limit)
        breach = Breach(started_at=time.time(), limit=limit, allowed=allowed, spent=spent, stopped=stopped)
        writer.write(self.stamp(breach, agent))
        what = "used an unpriced model under" if spent is None else "was stopped at" if stopped else "went over"
        alert(f"budget_{limit}", f"{what} max_{limit}={allowed:g}", self.id, self.name, agent)

    def close(self, error_type: str | None) -> None:
        self.closed_at = time.monotonic()
        if self.origin == "joined" or (self.origin == "framework" and not self.used):
            return
        if self.outer:
            self.outer.used = True
        if self.accounts:
            with lock:
                self.settle(self.accounts, None)
        duration_ms = round((self.closed_at - self.started) * 1000, 1)
        ended = TurnEnd(started_at=self.started_at, duration_ms=duration_ms, error_type=error_type)
        ended.resumes = self._end_event_id
        writer.write(self.stamp(ended, self.agent))
        self._end_event_id = ended.event_id
