"""A live turn, and the budgets that it spends from."""

import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeVar

from msgspec import Struct, field

from turnmeter.budgets import Budget, BudgetExceeded
from turnmeter.events import turns as events
from turnmeter.events.base import TurnEvent
from turnmeter.events.calls import Call
from turnmeter.events.turns import Breach, Limit
from turnmeter.recorder.alerts import alert
from turnmeter.recorder.clock import ms_between, timestamp
from turnmeter.recorder.ledgers import Ledger
from turnmeter.recorder.process import lock, new_id
from turnmeter.recorder.writer import writer

if TYPE_CHECKING:
    from turnmeter.recorder.mail.inboxes import Inbox

E = TypeVar("E", bound=TurnEvent)
# A joined turn was opened, and will be closed, by another process.
Origin = Literal["marked", "framework", "inferred", "joined"]

MAX_LABELS = 32
_MAX_NAME_CHARS = 200
_MAX_TOOL_ANSWERS = 1024


class Place(NamedTuple):
    """Where something began in the application's own trace."""

    trace_id: str | None = None
    parent_span_id: str | None = None  # None: under the span of the turn around it


class Turn(Struct, gc=False, eq=False):
    """Make one with `open_turn`."""

    origin: Origin
    name: str | None = None
    id: str = field(default_factory=new_id)
    started_at: float = field(default_factory=timestamp)
    started: float = field(default_factory=time.monotonic)
    outer: "Turn | None" = None
    outer_ids: tuple[str, ...] = ()
    depth: int = 0  # how many turns of this process are around it
    agent: str | None = None
    labels: dict[str, str] | None = None
    place: Place = Place()
    ledgers: tuple[Ledger, ...] = ()  # its own and those of the turns around it
    inboxes: "dict[str, Inbox] | None" = None
    stopped: BudgetExceeded | None = None
    used: bool = False
    awaits_tools: bool = False  # its last call asked for one
    closed_at: float | None = None
    failed_at: float = float("-inf")  # when a call last failed or was refused
    _end_event_id: str | None = None
    _agent_ledgers: dict[tuple[int, str], Ledger] | None = None
    _tool_answers: dict[int, int] | None = None

    def resume(self, earlier: "Turn") -> None:
        """A framework run that only carries on an earlier one, in the program's own loop, is the same turn."""
        self.id, self.name = earlier.id, earlier.name or self.name
        self._end_event_id = earlier._end_event_id
        self.started_at, self.started = earlier.started_at, earlier.started
        self.ledgers = earlier.ledgers or self.ledgers
        self._agent_ledgers, self._tool_answers = earlier._agent_ledgers, earlier._tool_answers

    def stamp(self, event: E, agent: str | None) -> E:
        event.turn_id, event.agent, self.used = self.id, agent, True
        if self.origin == "inferred":
            event.inferred = True
        event.outer_turn_ids, event.turn_name, event.labels = self.outer_ids, self.name, self.labels
        if find_place:
            event.trace_id, event.parent_span_id = self.place if isinstance(event, events.Turn) else find_place(self)
        return event

    def count_tool_answer(self, fingerprint: int) -> int:
        """How often the turn had seen this tool, arguments and result before."""
        if self._tool_answers is None or len(self._tool_answers) >= _MAX_TOOL_ANSWERS:
            self._tool_answers = {}
        seen = self._tool_answers[fingerprint] = self._tool_answers.get(fingerprint, -1) + 1
        return seen

    def admit(self, call: Call, agent: str | None, refusable: bool) -> tuple[Ledger, ...]:
        """Count a call that is about to be sent, in the ledgers that are returned. The caller holds the lock."""
        ledgers = self._ledgers_of(agent) if agent else self.ledgers
        if ledgers:
            if refusable:
                self._refuse_if_spent(ledgers, agent, call.embedding)
            for ledger in ledgers:
                ledger.calls += not call.embedding
        self.stamp(call, agent)
        return ledgers

    def refuse_if_spent(self, agent: str | None) -> None:
        """Raise what the agent's next call would."""
        with lock:
            self._refuse_if_spent(self._ledgers_of(agent) if agent else self.ledgers, agent, embedding=False)

    def _ledgers_of(self, agent: str) -> tuple[Ledger, ...]:
        ledgers = self.ledgers
        for number, rule in enumerate(_agent_rules):
            turn = self if rule.covers_agent(agent) else None
            while turn:
                if rule.covers_turn(turn.name, turn.outer is None):
                    known = turn._agent_ledgers = turn._agent_ledgers or {}
                    ledgers += (known.setdefault((number, agent), Ledger(rule, time.monotonic(), turn.depth)),)
                turn = turn.outer
        return ledgers

    def _refuse_if_spent(self, ledgers: tuple[Ledger, ...], agent: str | None, embedding: bool) -> None:
        for ledger in ledgers:
            if not ledger.has_room() and ledger.budget.action == "stop":
                for limit, allowed in ledger.budget.limits():
                    spent = ledger.spent(limit)
                    if (spent is None or spent >= allowed) and not (embedding and limit == "calls"):
                        raise self._stop(ledger, limit, allowed, agent)

    def _stop(self, ledger: Ledger, limit: Limit, allowed: float, agent: str | None) -> BudgetExceeded:
        *_, owner = within = self._out_to_owner(ledger)
        owner._breach(ledger, limit, allowed, agent, stopped=True)
        receipt = ledger.receipt(owner.id, owner.name)
        self.failed_at = time.monotonic()
        for turn in within:  # each has an error of its own, so that no traceback keeps the user's frames alive
            turn.stopped = BudgetExceeded(limit, allowed, receipt)
        return BudgetExceeded(limit, allowed, receipt)

    def _out_to_owner(self, ledger: Ledger) -> list["Turn"]:
        turns = [self]
        while turns[-1].depth > ledger.depth and turns[-1].outer:
            turns.append(turns[-1].outer)
        return turns

    def settle(self, ledgers: tuple[Ledger, ...], call: Call | None) -> None:
        """Add a finished call, and tell of any limit that is now overshot. The caller holds the lock."""
        for ledger in ledgers:
            if call:
                ledger.add(call)
            if ledger.has_room():
                continue
            for limit, allowed in ledger.budget.limits():
                spent = ledger.spent(limit)
                if spent is None or spent > allowed:
                    owner = self._out_to_owner(ledger)[-1]
                    owner._breach(ledger, limit, allowed, call.agent if call else self.agent, stopped=False)

    def _breach(self, ledger: Ledger, limit: Limit, allowed: float, agent: str | None, stopped: bool) -> None:
        if (limit, stopped) in ledger.breached or (limit, True) in ledger.breached:
            return
        ledger.breached += ((limit, stopped),)
        spent = ledger.spent(limit)
        breach = Breach(started_at=timestamp(), limit=limit, allowed=allowed, spent=spent, stopped=stopped)
        writer.write(self.stamp(breach, agent))
        what = "used an unpriced model under" if spent is None else "was stopped at" if stopped else "went over"
        alert(f"budget_{limit}", f"{what} max_{limit}={allowed:g}", self.id, self.name, agent)

    def close(self, error_type: str | None) -> None:
        self.closed_at = time.monotonic()
        if self.origin == "joined" or (self.origin == "framework" and not self.used):
            return
        if self.outer:
            self.outer.used = True
        if self.ledgers:
            with lock:
                self.settle(self.ledgers, None)
        ended = events.Turn(started_at=self.started_at, duration_ms=ms_between(self.started, self.closed_at))
        ended.error_type, ended.resumes = error_type, self._end_event_id
        writer.write(self.stamp(ended, self.agent))
        self._end_event_id = ended.event_id


NO_TURN = Turn("inferred")

_turn_rules: list[Budget] = []
_agent_rules: list[Budget] = []
# Set while traces are followed: the place of what begins now, inside a turn or outside any.
find_place: Callable[[Turn | None], Place] | None = None


def set_budgets(budgets: Sequence[Budget]) -> None:
    """The budgets that apply to turns by name or agent, beside those given in code."""
    _turn_rules[:] = [budget for budget in budgets if budget.agent is None]
    _agent_rules[:] = [budget for budget in budgets if budget.agent]


def open_turn(origin: Origin, name: str | None = None, outer: Turn | None = None, budget: Budget | None = None) -> Turn:
    turn = Turn(origin, name)
    if outer:
        turn.outer, turn.outer_ids, turn.depth = outer, (*outer.outer_ids, outer.id), outer.depth + 1
        turn.agent, turn.labels, turn.ledgers = outer.agent, outer.labels, outer.ledgers
    if budget:
        turn.ledgers += (Ledger(budget, turn.started, turn.depth),)
    for rule in _turn_rules:
        if rule.covers_turn(name, outer is None):
            turn.ledgers += (Ledger(rule, turn.started, turn.depth),)
    if find_place:
        turn.place = find_place(outer)
    return turn


def short_name(value: object) -> str:
    """A name or a label as the user gave it, cut to a length and to what JSON can hold."""
    return str(value)[:_MAX_NAME_CHARS].encode(errors="replace").decode()
