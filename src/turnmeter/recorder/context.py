"""Which turn, agent and input the running code belongs to."""

import sys
import threading
import weakref
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType

from turnmeter.budgets import BudgetExceeded
from turnmeter.recorder.attempts import Attempt
from turnmeter.recorder.frames import library_entry
from turnmeter.recorder.live import recorder
from turnmeter.recorder.scopes import Caller, Scope
from turnmeter.recorder.steps import Step
from turnmeter.recorder.turns import Turn
from turnmeter.wire.routes import Route

# A task that outlives its turn stays in it this long. Any longer, and it is a worker that the turn happened to start.
LINGER_SECONDS = 60.0
_JUST_FAILED_SECONDS = 1.0

# The turn that was last at work here, for which requester, its call, and `Caller.entry`.
Trail = tuple[Turn | None, Hashable, Step | None, FrameType | None]
NO_TRAIL: Trail = (None, None, None, None)
NOWHERE = Scope(recorder.turns.none, None, None)  # hides every scope, a framework's own included

scope_variable: ContextVar[Scope | None] = ContextVar("turnmeter.scope", default=None)
requester: ContextVar[Hashable] = ContextVar("turnmeter.requester", default=None)
trail: ContextVar[Trail] = ContextVar("turnmeter.trail", default=NO_TRAIL)
in_dialog: ContextVar[bool] = ContextVar("turnmeter.in_dialog", default=False)

_everywhere: Scope | None = None
_command_at = float("-inf")


def note_command() -> None:
    """Not kept by context, since agents run their commands on other threads."""
    global _command_at
    _command_at = recorder.clock.monotonic()


def this_thread() -> Hashable:
    """Who is making a call, so that the same prompt from a worker beside it is not taken for a retry."""
    greenlet = getattr(sys.modules.get("gevent"), "getcurrent", None)  # another thread may be importing it
    return weakref.ref(greenlet()) if greenlet else threading.get_ident()


def this_task() -> Hashable:
    try:
        task = sys.modules["asyncio"].current_task()
    except (KeyError, RuntimeError):
        try:
            task = sys.modules["trio"].lowlevel.current_task()
        except (KeyError, AttributeError, RuntimeError):
            return None
    return weakref.ref(task) if task else None


def begin(
    route: Route, host: str | None, headers: Mapping[str, str], body: bytes | None, worker: Hashable
) -> Attempt | None:
    """Begin a call that the running code is about to send. Raises only `BudgetExceeded`."""
    _, _, last, entry = trail.get()
    caller = Caller(current_scope(), worker, requester.get(), last, _command_at, entry)
    caller.in_dialog = in_dialog.get()
    try:
        return recorder.begin(route, host, headers, body, caller)
    except BudgetExceeded:
        caller.entry = library_entry()
        raise
    finally:
        if caller.scope is None and (step := caller.last) and step is not last:
            trail.set((step.turn, step.requester, step, caller.entry))


def note_refusal(step: Step | None) -> None:
    """As `begin` does, for a call that was refused after it had waited."""
    turn, made_for, last, _ = trail.get()
    if step and last is step:
        trail.set((turn, made_for, step, library_entry()))


def current_scope() -> Scope | None:
    scope = scope_variable.get()
    if scope is NOWHERE:
        return None
    if _everywhere:
        scope = innermost(scope, _everywhere)
    for find in recorder.libraries.current_scopes:
        scope = innermost(scope, find())
    while scope and _is_over(scope):
        scope = scope.outer
    return scope


def _is_over(scope: Scope) -> bool:
    if (lifeline := scope.turn.lifeline) and lifeline.has_left():
        return True
    closed_at = scope.turn.closed_at
    if closed_at is None or scope.left:
        return scope.left
    linger_seconds = LINGER_SECONDS if scope.linger_seconds is None else scope.linger_seconds
    # Work that is still running in a stopped turn must not escape the budget.
    return recorder.clock.monotonic() - closed_at >= max(linger_seconds, LINGER_SECONDS if scope.turn.stopped else 0)


def innermost(one: Scope | None, other: Scope | None) -> Scope | None:
    return one if other is None or (one and one.serial > other.serial) else other


@contextmanager
def entered(scope: Scope) -> Iterator[None]:
    """Run code in a scope that someone else will close."""
    token = scope_variable.set(scope)
    try:
        yield
    finally:
        scope_variable.reset(token)


@contextmanager
def entered_everywhere(scope: Scope | None) -> Iterator[None]:
    """Like `entered`, for every thread and task of the process."""
    global _everywhere
    outer, _everywhere = _everywhere, scope
    try:
        yield
    finally:
        _everywhere = outer


@contextmanager
def lingering(scope: Scope, seconds: float = float("inf")) -> Iterator[None]:
    """Run work that may outlive its turn. A task that the work leaves behind lingers no longer than any other."""
    own = scope.copy(seconds)
    try:
        with entered(own):
            yield
    finally:
        own.linger_seconds, own.answers = min(seconds, LINGER_SECONDS), False


def working_turn() -> tuple[Turn | None, str | None]:
    """The turn and agent of work between calls. Outside any scope, that is the turn of the last call made here."""
    if scope := current_scope():
        return scope.turn, scope.agent
    turn, made_for, _, _ = trail.get()
    return turn if made_for == requester.get() else None, None


def repeat_refusal(error: Exception) -> None:
    """Called where a library may have swallowed a refusal, and be raising `error` in its place."""
    turn, _ = working_turn()
    if turn and turn.stopped and recorder.clock.monotonic() - turn.failed_at < _JUST_FAILED_SECONDS:
        raise BudgetExceeded(*turn.stopped.args) from error


def refuse_retry() -> None:
    """Called where a library is about to sleep and try again: a retry that would be refused is refused now."""
    turn, agent = working_turn()
    if turn and recorder.clock.monotonic() - turn.failed_at < _JUST_FAILED_SECONDS:
        turn.refuse_if_spent(agent)
