"""Carries a turn into a `multiprocessing.Process` that the program starts, and marks each job with its sender."""

import sys
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

from turnmeter.hooks.inputs import new_input
from turnmeter.hooks.patches import Function, patch
from turnmeter.hooks.workers import Bound
from turnmeter.recorder import inheritance
from turnmeter.recorder.context import current_scope, scope_variable
from turnmeter.recorder.frames import is_application


class _Sent:
    """It unpickles as the item, and leaves word of the turn that sent it."""

    def __init__(self, item: object, sender: str) -> None:
        self._state = item, sender

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, self._state


def _received(item: object, sender: str) -> object:
    inheritance.job_sender = sender
    return item


def _run_in_child(process: Any, lifeline: inheritance.Lifeline) -> None:
    if scope := scope_variable.get():
        scope.turn.lifeline = lifeline
    del vars(process)["run"]
    process.run()


def _start(original: Function) -> Function:
    def start(process: Any) -> Any:
        scope = current_scope()
        if not (scope and is_application(sys._getframe(1))) or "run" in vars(process):  # a library's serve all turns
            return original(process)
        import_module("multiprocessing.connection")  # a pickler can send a pipe only if this came before it
        vars(process)["run"] = partial(Bound(_run_in_child, scope), process, scope.turn.lifeline_for_child())
        try:
            return original(process)
        finally:
            del vars(process)["run"]

    return start


def _put(original: Function) -> Function:
    def put(queue: object, obj: object, *args: Any, **kwargs: Any) -> Any:
        # A subclass, such as joblib's, may look at an item before it is pickled.
        if type(queue).__module__ == "multiprocessing.queues" and (scope := current_scope()):
            obj = _Sent(obj, scope.turn.outermost_id())
        return original(queue, obj, *args, **kwargs)

    return put


def _get(original: Function) -> Function:
    def get(queue: object, *args: Any, **kwargs: Any) -> Any:
        new_input()
        inheritance.job_sender = None
        return original(queue, *args, **kwargs)

    return get


def hook_process(module: ModuleType) -> None:
    patch(module.BaseProcess, "start", _start)


def hook_queues(queues: ModuleType) -> None:
    """A process pool's worker takes each job from one too."""
    for kind in (queues.Queue, queues.JoinableQueue, queues.SimpleQueue):
        patch(kind, "put", _put)
    for kind in (queues.Queue, queues.SimpleQueue):
        patch(kind, "get", _get)
