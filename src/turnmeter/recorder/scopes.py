"""Where a call is made: in which turn, by which agent, and for whom."""

from collections.abc import Hashable
from itertools import count
from types import FrameType
from typing import NamedTuple

from msgspec import Struct

from turnmeter.recorder.steps import Step
from turnmeter.recorder.turns import Turn, Watcher

_serial = count()


class Rejected(NamedTuple):
    layer: str
    error_type: str
    agent: str | None = None


class Scope:
    """An agent's part of a turn."""

    left = False  # it may still be set in a context that we could not clean
    linger_seconds: float | None = None  # how long it lasts once its turn has ended, if not as long as usual
    owner: Hashable = None  # the thread or task that entered it, as opposed to those that inherit it
    layer: str | None = None  # the framework that is running, whose repeats these are unless a nearer layer is known
    answers = False  # it is the response that its turn made, and so holds that turn open
    summariser = False
    watchers: dict[str, Watcher] | None = None

    def __init__(self, turn: Turn, agent: str | None, outer: "Scope | None") -> None:
        self.turn = turn
        self.agent = agent
        self.outer = outer
        self.serial = next(_serial)
        self.rejections: list[Rejected] = outer.rejections if outer else []  # shared with the scopes inside it
        if outer:
            self.layer, self.summariser = outer.layer, outer.summariser

    def copy(self, linger_seconds: float) -> "Scope":
        scope = Scope(self.turn, self.agent, self.outer)
        scope.linger_seconds, scope.rejections = linger_seconds, self.rejections
        scope.layer, scope.summariser, scope.watchers = self.layer, self.summariser, self.watchers
        scope.answers = self.answers
        return scope

    def take_rejection(self) -> Rejected | None:
        """What a hook has said about the next call of this agent."""
        found = next((each for each in self.rejections if each.agent == self.agent or each.agent is None), None)
        if found:
            self.rejections.remove(found)
        return found

    def watcher_of(self, agent: str) -> Watcher | None:
        for watchers in (self.watchers, self.turn.watchers):
            if watchers and agent in watchers:
                return watchers[agent]
        return self.outer.watcher_of(agent) if self.outer else None


class Served:
    """One HTTP request to the program, which is one input. The work that it leaves behind is no part of that."""

    def __init__(self) -> None:
        self.in_progress = True
        self.turn: Turn | None = None
        self.ended: Scope | None = None  # the latest turn that was marked in it


class Typed:
    """A line that a person has typed."""


class Caller(Struct, gc=False):
    """What is known of a call besides its request."""

    scope: Scope | None = None
    worker: Hashable = None  # a thread's id, or a weak reference to a task or greenlet
    requester: Hashable = None  # it changes with each input that is seen to arrive; at the proxy, it is a machine
    last: Step | None = None  # the latest call made in the same context
    command_at: float = float("-inf")  # when the process last started a subprocess
    entry: FrameType | None = None  # the library's frame under which that call was made, if it was worth noting
    in_dialog: bool = False  # a voice framework is running, which hears and speaks each turn in many requests
