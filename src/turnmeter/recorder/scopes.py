"""Which turn and agent the running code belongs to."""

import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, Token
from itertools import count
from types import TracebackType
from typing import TYPE_CHECKING, NamedTuple

from turnmeter.budgets import BudgetExceeded
from turnmeter.recorder.turns import NO_TURN, Turn, open_turn
from turnmeter.recorder.writer import internal_error

if TYPE_CHECKING:
    from turnmeter.recorder.mail.inboxes import Inbox

# A task that outlives its turn stays in it this long. Any longer, and it is a worker that the turn happened to start.
_LINGER_SECONDS = 60.0
_JUST_FAILED_SECONDS = 1.0

_serial = count()


class Rejected(NamedTuple):
    layer: str
    error_type: str
    agent: str | None = None


class Scope:
    left = False  # it may still be set in a context that we could not clean
    linger_seconds = _LINGER_SECONDS
    inboxes: "dict[str, Inbox] | None" = None

    def __init__(self, turn: Turn, agent: str | None, outer: "Scope | None") -> None:
        self.turn = turn
        self.agent = agent
        self.outer = outer
        self.serial = next(_serial)
        self.rejections: list[Rejected] = outer.rejections if outer else []  # shared with the scopes inside it

    def copy(self, linger_seconds: float) -> "Scope":
        scope = Scope(self.turn, self.agent, self.outer)
        scope.linger_seconds, scope.rejections = linger_seconds, self.rejections
        return scope

    def take_rejection(self) -> "Rejected | None":
        """What a hook has said about the next call of this agent."""
        found = next((each for each in self.rejections if each.agent == self.agent or each.agent is None), None)
        if found:
            self.rejections.remove(found)
        return found

    def is_over(self) -> bool:
        closed_at = self.turn.closed_at
        if closed_at is None or self.left:
            return self.left
        # Work that is still running in a stopped turn must not escape the budget.
        return time.monotonic() - closed_at >= max(self.linger_seconds, _LINGER_SECONDS if self.turn.stopped else 0)


NOWHERE = Scope(NO_TURN, None, None)  # hides every scope, those that finders know included
scope_variable: ContextVar[Scope | None] = ContextVar("turnmeter.scope", default=None)
# Who is being served, where that is known: a server's request, a queue's task, or a machine that calls the proxy.
requester: ContextVar[Hashable] = ContextVar("turnmeter.requester", default=None)
# The turn of the last call made here, and for whom: a thread goes on to serve someone else.
last_turn: ContextVar[tuple[Turn | None, Hashable]] = ContextVar("turnmeter.last_turn", default=(None, None))
# For frameworks that keep their own context, such as LangChain.
scope_finders: list[Callable[[], Scope | None]] = []


def current_scope() -> Scope | None:
    scope = scope_variable.get()
    if scope is NOWHERE:
        return None
    for find in scope_finders:
        scope = innermost(scope, find())
    while scope and scope.is_over():
        scope = scope.outer
    return scope


def innermost(one: Scope | None, other: Scope | None) -> Scope | None:
    return one if other is None or (one and one.serial > other.serial) else other


def framework_scope(name: str | None, agent: str | None, outer: Scope | None) -> tuple[Scope, bool]:
    """A framework's run opens a turn, or is an agent's part of the turn that is open. Says if it opened one."""
    if outer and (outer.turn.closed_at is None or outer.turn.stopped):
        return Scope(outer.turn, agent or outer.agent, outer), False
    turn = open_turn("framework", name, outer.turn if outer else None)
    turn.agent = agent or turn.agent
    return Scope(turn, turn.agent, outer), True


def leave(scope: Scope, closes_turn: bool, error: BaseException | None) -> None:
    """However a library wrapped or swallowed a refusal, a stopped turn ends in `BudgetExceeded`."""
    stopped = scope.turn.stopped
    replace = stopped and (error is None or (isinstance(error, Exception) and not isinstance(error, BudgetExceeded)))
    if closes_turn:
        # A generator whose reader has left has not failed, and there is nobody to raise to.
        ending = stopped if replace or isinstance(error, GeneratorExit) else error
        try:
            scope.turn.close(type(ending).__name__ if ending else None)
        except Exception as fault:
            internal_error(fault)
        if scope.turn.origin == "framework" and scope.turn.used:
            last_turn.set((scope.turn, requester.get()))
    if stopped and replace:
        raise BudgetExceeded(*stopped.args) from error


@contextmanager
def leaving(scope: Scope, closes_turn: bool) -> Iterator[None]:
    """Around a generator, which is in its scope only while it runs: between its items, the caller's calls are not."""
    try:
        yield
    except BaseException as error:
        leave(scope, closes_turn, error)
        raise
    leave(scope, closes_turn, None)


class Region:
    """The code that runs in a scope."""

    _token: Token[Scope | None]

    def __init__(self, scope: Scope, closes_turn: bool) -> None:
        self.scope = scope
        self.closes_turn = closes_turn

    def __enter__(self) -> Scope:
        self._token = scope_variable.set(self.scope)
        return self.scope

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.step_out()
        leave(self.scope, self.closes_turn, error)

    def step_out(self) -> None:
        # A generator may be closed out of order, or from another task, where the variable is not ours to reset.
        self.scope.left = scope_variable.get() is not self.scope
        if not self.scope.left:
            try:
                scope_variable.reset(self._token)
            except ValueError:
                self.scope.left = True


@contextmanager
def visiting(scope: Scope) -> Iterator[None]:
    """Run code in a scope that someone else will close."""
    token = scope_variable.set(scope)
    try:
        yield
    finally:
        scope_variable.reset(token)


@contextmanager
def staying(scope: Scope, linger_seconds: float = float("inf")) -> Iterator[None]:
    """Run work that may outlive its turn. A task that the work leaves behind lingers no longer than any other."""
    own = scope.copy(linger_seconds)
    try:
        with visiting(own):
            yield
    finally:
        own.linger_seconds = min(linger_seconds, _LINGER_SECONDS)


class Bookmark:
    """Around each step of a generator. A turn that it opens lasts into its next step, and never reaches its caller."""

    def __init__(self, scope: Scope | None) -> None:
        self._scope = scope

    def __enter__(self) -> None:
        self._callers = scope_variable.get()
        self._token = scope_variable.set(self._scope or self._callers)

    def __exit__(self, *error: object) -> None:
        scope = scope_variable.get()
        self._scope = None if scope is self._callers else scope
        scope_variable.reset(self._token)


def framework_region(name: str | None, agent: str | None) -> Region:
    return Region(*framework_scope(name, agent, current_scope()))


def working_turn() -> tuple[Turn | None, str | None]:
    """The turn and agent of work between calls. Outside any scope, that is the turn of the last call made here."""
    if scope := current_scope():
        return scope.turn, scope.agent
    turn, made_for = last_turn.get()
    return turn if made_for == requester.get() else None, None


def repeat_refusal(error: Exception) -> None:
    """Called where a library may have swallowed a refusal, and be raising `error` in its place."""
    turn, _ = working_turn()
    if turn and turn.stopped and time.monotonic() - turn.failed_at < _JUST_FAILED_SECONDS:
        raise BudgetExceeded(*turn.stopped.args) from error


def refuse_retry() -> None:
    """Called where a library is about to sleep and try again: a retry that would be refused is refused now."""
    turn, agent = working_turn()
    if turn and time.monotonic() - turn.failed_at < _JUST_FAILED_SECONDS:
        turn.refuse_if_spent(agent)
