"""A live turn, and the budgets that it spends from."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from enum import Enum
from functools import cached_property
from threading import RLock
from typing import Literal, TypeVar
from zlib import crc32

from msgspec import Struct

from turnmeter.budgets import Budget, BudgetExceeded, StoreSettings
from turnmeter.events import turns as events
from turnmeter.events.base import TurnEvent
from turnmeter.events.calls import Call
from turnmeter.recorder.alerts import Alerts
from turnmeter.recorder.budgets.tally import Tally
from turnmeter.recorder.clock import Clock, ms_between
from turnmeter.recorder.export.traces import Place, place_within
from turnmeter.recorder.inheritance import Lifeline
from turnmeter.recorder.process import new_id_pair
from turnmeter.recorder.prompts import Prompt
from turnmeter.recorder.writer import Writer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from turnmeter.recorder.budgets.enforcer import Enforcer
    from turnmeter.recorder.budgets.ledgers import Rule
    from turnmeter.recorder.budgets.reservations import Reservation

# Sees an agent's prompt before it is sent, and may ask to hear of the finished call.
Watcher = Callable[[Prompt, Call], Callable[[Call], None] | None]
E = TypeVar("E", bound=TurnEvent)
# A joined turn was opened, and will be closed, by another process.
Origin = Literal["marked", "framework", "inferred", "joined"]

MAX_LABELS = 32
_MAX_NAME_CHARS = 200
_MAX_TOOL_ANSWERS = 1024


class Turn(Struct, gc=False, eq=False):
    """Make one with `Turns.open`."""

    home: "Turns"
    origin: Origin
    name: str | None
    id: str
    session_id: str | None  # only the outermost turn's counts; a joined turn's is known where it was opened
    started_at: float
    started: float
    session_is_named: bool = False  # by a label or by the framework, so that no conversation changes it
    outer: "Turn | None" = None
    outer_ids: tuple[str, ...] = ()
    depth: int = 0  # how many turns of this process are around it
    agent: str | None = None
    labels: dict[str, str] | None = None
    place: Place = Place()
    rules: "tuple[Rule, ...]" = ()  # its own budgets and those of the turns around it
    tallies: tuple[Tally, ...] = ()  # likewise
    watchers: dict[str, Watcher] | None = None
    stopped: BudgetExceeded | None = None
    used: bool = False
    awaits_tools: bool = False
    opening: bytes | None = None  # the digests of its first request, by which a restart is known
    stem: tuple[int, bytes] = (0, b"")  # the size and digest of that request's last message
    stages: tuple[Hashable, ...] = ()  # the roles that have each been handed the last one's answer
    timed_tools: Counter[str] | None = None  # the runs that hooks have timed, until their results are sent
    closed_at: float | None = None
    lifeline: Lifeline | None = None  # once a child process has inherited it
    failed_at: float = float("-inf")  # when a call last failed or was refused
    _end_event_id: str | None = None
    _tool_answers: tuple[set[int], dict[int, int]] | None = None

    def root(self) -> "Turn":
        return self.outer.root() if self.outer else self

    def outermost_id(self) -> str:
        """It may be in another process."""
        return self.outer_ids[0] if self.outer_ids else self.id

    def lifeline_for_child(self) -> Lifeline:
        self.lifeline = self.lifeline or Lifeline(self.outermost_id())
        if self.closed_at is not None:
            self.lifeline.cut()
        return self.lifeline

    def is_new_run(self) -> bool:
        """A framework's run, whose first call will tell if it carries on an earlier turn."""
        return self.origin == "framework" and not self.used

    def is_open_ended(self) -> bool:
        """Only the user's own `turn()` is known to have ended when it closed."""
        return self.origin == "inferred" or (self.origin == "framework" and self.closed_at is not None)

    def is_spent(self) -> bool:
        return bool(self.rules) and self.home.enforcer.is_spent(self)

    def span(self) -> Place | None:
        return None if self.origin == "inferred" else self.place

    def name_session(self, session_id: str) -> None:
        """The outermost name holds, so a sub-agent's own session is its caller's."""
        if not (root := self.root()).session_is_named:
            root.session_id, root.session_is_named = session_id, True

    def continue_session(self, earlier: "Turn") -> None:
        root, session_id = self.root(), earlier.root().session_id
        if session_id and root.session_id and not root.session_is_named:
            root.session_id = session_id

    def nest_in(self, outer: "Turn") -> None:
        self.outer, self.outer_ids, self.depth = outer, (*outer.outer_ids, outer.id), outer.depth + 1
        self.agent, self.labels = self.agent or outer.agent, outer.labels
        self.rules, self.tallies = outer.rules, outer.tallies

    def resume(self, earlier: "Turn") -> None:
        """A framework run that only carries on an earlier one, in the program's own loop, is the same turn."""
        self.id, self.name = earlier.id, earlier.name or self.name
        self._end_event_id, self.timed_tools = earlier._end_event_id, earlier.timed_tools
        self.outer, self.outer_ids, self.depth = earlier.outer, earlier.outer_ids, earlier.depth
        self.started_at = earlier.started_at or round(self.started_at - (self.started - earlier.started), 6)
        self.started = earlier.started
        self.rules, self._tool_answers = earlier.rules or self.rules, earlier._tool_answers

    def renew(self) -> None:
        """New input has reached a framework's run that is still going on. What follows is another turn."""
        if self.origin == "framework" and self.used and self.outer is None and self.closed_at is None:
            self.close("BudgetExceeded" if self.stopped else None)
            fresh = self.home.open("framework", self.name)
            for name in set(self.__struct_fields__) - {"session_id", "session_is_named", "agent", "watchers"}:
                setattr(self, name, getattr(fresh, name))

    def stamp(self, event: E, agent: str | None) -> E:
        event.turn_id, event.agent, self.used = self.id, agent, True
        if self.origin == "inferred":
            event.inferred = True
        event.outer_turn_ids, event.turn_name, event.labels = self.outer_ids, self.name, self.labels
        event.session_id = self.root().session_id if self.outer else self.session_id
        if self.home.follows_traces:
            place = self.place if isinstance(event, events.Turn) else place_within(self.span())
            event.trace_id, event.parent_span_id = place
        return event

    def count_tool_answer(self, fingerprint: int) -> int:
        """How often this tool, arguments and result had come since the last answer that was new.

        A test that fails in the same way after each of several edits is no loop.
        """
        if self._tool_answers is None or len(self._tool_answers[0]) >= _MAX_TOOL_ANSWERS:
            self._tool_answers = set(), {}
        known, since_news = self._tool_answers
        if fingerprint not in known:
            known.add(fingerprint)
            since_news.clear()
        seen = since_news[fingerprint] = since_news.get(fingerprint, -1) + 1
        return seen

    def admit(
        self, call: Call, prompt_chars: int, agent: str | None, asks: bool, choices: int = 1
    ) -> "Reservation | None":
        """Place a call that is about to be sent, and raise if it `asks` and is refused. The caller holds the lock."""
        self.stamp(call, agent)
        return self.home.enforcer.reserve(self, call, prompt_chars, agent, asks, choices) if self.rules else None

    def refuse_if_spent(self, agent: str | None) -> None:
        """Raise what the agent's next call would."""
        if self.rules:
            self.home.enforcer.refuse_if_spent(self, agent)

    def close(self, error_type: str | None) -> None:
        self.closed_at = self.home.clock.monotonic()
        if self.lifeline:
            self.lifeline.cut()
        if self.origin == "joined" or (self.origin == "framework" and not self.used):
            return
        if self.outer:
            self.outer.used = True
        if self.rules:
            self.home.enforcer.end(self)
        ended = events.Turn(started_at=self.started_at, duration_ms=ms_between(self.started, self.closed_at))
        ended.error_type, ended.resumes = error_type, self._end_event_id
        self.home.writer.write(self.stamp(ended, self.agent))
        self._end_event_id = ended.event_id


class Turns:
    """Opens turns, and holds what they all need."""

    def __init__(self, clock: Clock, lock: RLock, writer: Writer, alerts: Alerts) -> None:
        self.clock, self.lock, self.writer, self.alerts = clock, lock, writer, alerts
        self.follows_traces = False
        self.store_settings = StoreSettings()
        self.before_first_use: Callable[[], None] | None = None
        self._budgets: list[Budget] = []
        self.none = Turn(self, "inferred", None, "", "", 0, 0)  # stands in where a turn is not known yet

    @cached_property
    def enforcer(self) -> "Enforcer":
        from turnmeter.recorder.budgets.enforcer import Enforcer

        return Enforcer(self)

    def enforcer_if_any(self) -> "Enforcer | None":
        return vars(self).get("enforcer")

    def finish_setting_up(self) -> None:
        with self.lock:
            if finish := self.before_first_use:
                finish()
                self.before_first_use = None

    def set_budgets(self, budgets: Sequence[Budget]) -> None:
        """The budgets that apply to turns by name or agent, beside those given in code."""
        self._budgets = list(budgets)

    def open(
        self, origin: Origin, name: str | None = None, outer: Turn | None = None, budget: Budget | None = None
    ) -> Turn:
        clock = self.clock
        turn = Turn(self, origin, name, *new_id_pair(), clock.timestamp(), clock.monotonic())
        if outer:
            turn.nest_in(outer)
        if budget:
            self.enforcer.cover(turn, budget)
        if self._budgets:
            self.apply_rules(turn)
        if self.follows_traces:
            turn.place = place_within(outer.span() if outer else None)
        return turn

    def infer(self, now: float) -> Turn:
        """`open`, for a turn that has no name and writes no end. Most calls of a bare SDK open one."""
        turn_id, session_id = new_id_pair()
        turn = Turn(self, "inferred", None, turn_id, session_id, 0, now)
        if self._budgets:
            self.apply_rules(turn)
        return turn

    def apply_rules(self, turn: Turn) -> None:
        for budget in self._budgets:
            if budget.covers_turn(turn.name, turn.outer is None):
                self.enforcer.cover(turn, budget)

    def admit_outside_turns(self, call: Call, prompt_chars: int, asks: bool) -> "Reservation | None":
        """Only a budget for the run, or for all, covers a call that is in no turn."""
        covering = [each for each in self._budgets if each.per in ("run", "all") and each.turn is None]
        if not covering:
            return None
        nowhere = Turn(self, "inferred", None, "", None, 0, 0)
        for budget in covering:
            self.enforcer.cover(nowhere, budget)
        return self.enforcer.reserve(nowhere, call, prompt_chars, None, asks)


def short_name(value: object) -> str:
    """A name or a label as the user gave it, cut to a length and to what JSON can hold.

    One that is cut ends in a checksum of the whole, so that two tenants or sessions do not become one.
    """
    whole = str(value.value if isinstance(value, Enum) and isinstance(value, str) else value).encode(errors="replace")
    text = whole.decode()
    return text if len(text) <= _MAX_NAME_CHARS else f"{text[: _MAX_NAME_CHARS - 9]}-{crc32(whole):08x}"
