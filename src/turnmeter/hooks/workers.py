"""Carries a turn into threads and pools. Only our own variables are carried: the program's context is left alone."""

import operator
import os
import threading
from contextlib import nullcontext
from pathlib import Path
from types import ModuleType
from typing import Any

from turnmeter.budgets import Budget
from turnmeter.hooks.patches import Function, patch
from turnmeter.recorder import inheritance
from turnmeter.recorder.context import NOWHERE, current_scope, entered, lingering, requester, trail
from turnmeter.recorder.live import recorder
from turnmeter.recorder.scopes import Scope, Served
from turnmeter.recorder.turns import Turn

_POOL_METHODS = ("apply_async", "_map_async", "imap", "imap_unordered")


class Bound:
    """A function that runs in the scope in which it was handed over, and for the same requester."""

    def __init__(self, function: Function, scope: Scope | None, linger_seconds: float = float("inf")) -> None:
        self._function, self._requester, self._trail = function, requester.get(), trail.get()
        self._scope, self._linger_seconds = scope, linger_seconds

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        tokens = requester.set(self._requester), trail.set(self._trail)
        try:
            with lingering(self._scope, self._linger_seconds) if self._scope else nullcontext():
                return self._function(*args, **kwargs)
        finally:
            requester.reset(tokens[0])
            trail.reset(tokens[1])

    def __reduce__(self) -> tuple[Any, ...]:
        if self._scope is None:  # the other process gets the bare function
            return operator.getitem, ((self._function,), 0)
        turn = self._scope.turn
        place = turn.id, turn.name, turn.outer_ids, turn.labels, turn.root().session_id, self._scope.agent
        return _rebind, (self._function, *place, _hand_over(turn), recorder.writer.root)


def _hand_over(turn: Turn) -> list[tuple[Budget, str | None]]:
    """Part of the turn goes on in another process, which needs its budgets."""
    for tally in turn.tallies:
        tally.has_work_elsewhere = True
    return recorder.turns.enforcer.carry(turn) if turn.rules else []


def has_work_to_carry(scope: Scope | None) -> bool:
    return bool(scope or requester.get() or trail.get()[0])


def _rebind(
    function: Function,
    id: str,
    name: str | None,
    outer: tuple[str, ...],
    labels: dict[str, str],
    session_id: str | None,
    agent: str | None,
    budgets: list[tuple[Budget, str | None]],
    directory: Path,
) -> Bound:
    from turnmeter.hooks import ensure_recording, install

    if not ensure_recording() and budgets:
        install(directory)  # a budget must hold even where the user forgot to record
    turn = recorder.turns.open("joined", name)
    turn.id, turn.outer_ids, turn.labels = id, outer, labels
    turn.session_id = session_id if budgets else None  # for a budget per session
    if budgets:
        recorder.turns.enforcer.take_over(turn, budgets)
    return Bound(function, Scope(turn, agent, None))


def _before_fork() -> None:
    """A child that is forked inside a turn goes on in it."""
    if scope := current_scope():
        _hand_over(scope.turn)
    while scope:
        scope.turn.lifeline_for_child()
        scope = scope.outer
    if (enforcer := recorder.turns.enforcer_if_any()) and (shared := enforcer.shared_if_any()):
        shared.before_fork()


def _after_fork() -> None:
    if (enforcer := recorder.turns.enforcer_if_any()) and (shared := enforcer.shared_if_any()):
        shared.after_fork()


def _after_fork_in_child() -> None:
    """It would never see the end of the request that its parent is serving."""
    inheritance.job_sender = None
    if isinstance(served := requester.get(), Served):
        served.in_progress = False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child)


def _outside_any_turn(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """A pool's workers serve every turn, so they must not inherit the one that happened to start them."""
    with entered(NOWHERE):
        return function(*args, **kwargs)


def _bind_job(original: Function) -> Function:
    def submit(pool: Any, /, *args: Any, **kwargs: Any) -> Any:
        scope = current_scope()
        if has_work_to_carry(scope):
            if args:
                args = (Bound(args[0], scope), *args[1:])
            elif "func" in kwargs:
                kwargs["func"] = Bound(kwargs["func"], scope)
        return _outside_any_turn(original, pool, *args, **kwargs) if scope else original(pool, *args, **kwargs)

    return submit


def hook_threads(module: ModuleType) -> None:
    def make(original: Function) -> Function:
        def start(thread: threading.Thread) -> Any:
            if has_work_to_carry(scope := current_scope()):
                # A bare thread that outlives its turn is most likely a worker, so it leaves the turn at once.
                bound = Bound(thread.run, scope, linger_seconds=0)

                def run(*_: object) -> None:  # Sentry's wrapper passes the thread
                    vars(thread).pop("run", None)
                    bound()

                vars(thread)["run"] = run
            return original(thread)

        return start

    patch(module.Thread, "start", make)


def hook_thread_executor(module: ModuleType) -> None:
    patch(module.ThreadPoolExecutor, "submit", _bind_job)


def hook_process_executor(module: ModuleType) -> None:
    patch(module.ProcessPoolExecutor, "submit", _bind_job)


def hook_pool(module: ModuleType) -> None:
    patch(
        module.Pool, "__init__", lambda original: lambda *args, **kwargs: _outside_any_turn(original, *args, **kwargs)
    )
    for name in _POOL_METHODS:
        patch(module.Pool, name, _bind_job)


def _bind_callback(original: Function) -> Function:
    def submit(backend: Any, func: Function, callback: Function | None = None) -> Any:
        if callback and has_work_to_carry(scope := current_scope()):
            callback = Bound(callback, scope)
        return original(backend, func, callback)

    return submit


def hook_joblib(backends: ModuleType) -> None:
    """All but its first few jobs are handed out by the callbacks of those that end, in a thread of the pool."""
    for kind in (backends.PoolManagerMixin, backends.LokyBackend):
        patch(kind, "submit" if hasattr(kind, "submit") else "apply_async", _bind_callback)  # its name before 1.5
