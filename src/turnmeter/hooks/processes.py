"""Carries a turn into a `multiprocessing.Process` that the program starts, however it is started.

Such a child may be a worker that outlives the turn. So once it takes jobs from a queue, it is in the turn only for
those that the turn put there.
"""

import sys
from contextvars import ContextVar
from functools import partial
from types import ModuleType
from typing import Any

from turnmeter.hooks.inputs import new_input
from turnmeter.hooks.patches import Function, patch
from turnmeter.hooks.workers import Bound
from turnmeter.recorder.context import current_scope, scope_variable
from turnmeter.recorder.frames import is_application
from turnmeter.recorder.scopes import Scope

_started_in: Scope | None = None  # of this process, if it is such a child
_sender: ContextVar[str | None] = ContextVar("turnmeter.sender", default=None)


class _Sent:
    """It unpickles as the item, and leaves word of the turn that sent it."""

    def __init__(self, item: object, scope: Scope) -> None:
        self._state = item, _outermost_id(scope)

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, self._state


def _received(item: object, sender: str) -> object:
    _sender.set(sender)
    return item


def _outermost_id(scope: Scope) -> str:
    return (*scope.turn.outer_ids, scope.turn.id)[0]


def _run_in_child(run: Bound) -> None:
    global _started_in
    _started_in = run.scope
    run()


def _start(original: Function) -> Function:
    def start(process: Any) -> Any:
        if not ((scope := current_scope()) and is_application(sys._getframe(1))):  # a library's workers serve all turns
            return original(process)
        vars(process)["run"] = partial(_run_in_child, Bound(process.run, scope))
        try:
            return original(process)
        finally:
            del vars(process)["run"]

    return start


def _put(original: Function) -> Function:
    def put(queue: object, obj: object, *args: Any, **kwargs: Any) -> Any:
        # A subclass, such as joblib's, may look at an item before it is pickled.
        if type(queue).__module__ == "multiprocessing.queues" and (scope := current_scope()):
            obj = _Sent(obj, scope)
        return original(queue, obj, *args, **kwargs)

    return put


def _get(original: Function) -> Function:
    def get(queue: object, *args: Any, **kwargs: Any) -> Any:
        new_input()
        _sender.set(None)
        item, scope = original(queue, *args, **kwargs), scope_variable.get()
        if _started_in and (scope is None or scope.turn is _started_in.turn):
            scope_variable.set(_started_in if _sender.get() == _outermost_id(_started_in) else None)
        return item

    return get


def hook_process(module: ModuleType) -> None:
    patch(module.BaseProcess, "start", _start)


def hook_queues(queues: ModuleType) -> None:
    """A process pool's worker takes each job from one too."""
    for kind in (queues.Queue, queues.JoinableQueue, queues.SimpleQueue):
        patch(kind, "put", _put)
    for kind in (queues.Queue, queues.SimpleQueue):
        patch(kind, "get", _get)
