"""Carries a turn into threads and pools. Only our own variables are carried: the program's context is left alone."""

import operator
import sys
import threading
import weakref
from collections.abc import Hashable
from contextlib import nullcontext
from types import ModuleType
from typing import Any

from turnmeter.hooks.patches import Function, patch
from turnmeter.recorder.scopes import NOWHERE, Scope, current_scope, requester, scope_variable, staying, visiting
from turnmeter.recorder.turns import open_turn

_POOL_METHODS = ("apply_async", "_map_async", "imap", "imap_unordered")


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


class _Bound:
    """A function that runs in the scope in which it was handed over, and for the same requester."""

    def __init__(self, function: Function, scope: Scope | None, linger_seconds: float = float("inf")) -> None:
        self._function, self._requester = function, requester.get()
        self._scope, self._linger_seconds = scope, linger_seconds

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        token = requester.set(self._requester)
        try:
            with staying(self._scope, self._linger_seconds) if self._scope else nullcontext():
                return self._function(*args, **kwargs)
        finally:
            requester.reset(token)

    def __reduce__(self) -> tuple[Any, ...]:
        if self._scope is None:  # the other process gets the bare function
            return operator.getitem, ((self._function,), 0)
        turn = self._scope.turn
        return _rebind, (self._function, turn.id, turn.name, turn.outer_ids, turn.labels, self._scope.agent)


def _rebind(
    function: Function, id: str, name: str | None, outer: tuple[str, ...], labels: dict[str, str], agent: str | None
) -> _Bound:
    from turnmeter.hooks import ensure_recording

    ensure_recording()
    turn = open_turn("joined", name)
    turn.id, turn.outer_ids, turn.labels = id, outer, labels
    return _Bound(function, Scope(turn, agent, None))


def _outside_any_turn(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """A pool's workers serve every turn, so they must not inherit the one that happened to start them."""
    with visiting(NOWHERE):
        return function(*args, **kwargs)


def _bind_job(original: Function) -> Function:
    def submit(pool: Any, /, *args: Any, **kwargs: Any) -> Any:
        scope = current_scope()
        if scope or requester.get():
            if args:
                args = (_Bound(args[0], scope), *args[1:])
            elif "func" in kwargs:
                kwargs["func"] = _Bound(kwargs["func"], scope)
        return _outside_any_turn(original, pool, *args, **kwargs) if scope else original(pool, *args, **kwargs)

    return submit


def hook_anyio(to_thread: ModuleType) -> None:
    """FastAPI runs each step of a plain generator in a copy of the context, which would drop a turn that it opens."""

    def make(original: Function) -> Function:
        async def run_sync(func: Function, *args: Any, **kwargs: Any) -> Any:
            scope = callers = scope_variable.get()

            def job(*args: Any) -> Any:
                nonlocal scope
                try:
                    return func(*args)
                finally:
                    scope = scope_variable.get()

            try:
                return await original(job, *args, **kwargs)
            finally:
                if scope is not callers:  # otherwise this may be the collector, in someone else's context
                    while scope and scope.left:
                        scope = scope.outer
                    scope_variable.set(scope)

        return run_sync

    patch(to_thread, "run_sync", make)


def hook_threads(module: ModuleType) -> None:
    def make(original: Function) -> Function:
        def start(thread: threading.Thread) -> Any:
            if (scope := current_scope()) or requester.get():
                # A bare thread that outlives its turn is most likely a worker, so it leaves the turn at once.
                bound = _Bound(thread.run, scope, linger_seconds=0)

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
