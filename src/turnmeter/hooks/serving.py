"""What web frameworks share. A request is one input, and a streamed response stays in the turn that made it."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any
from weakref import WeakKeyDictionary

from turnmeter.hooks.patches import Function, around, before, tolerant
from turnmeter.recorder.context import current_scope, lingering, requester
from turnmeter.recorder.regions import Resumed
from turnmeter.recorder.scopes import Scope, Served

_made_in: WeakKeyDictionary[object, Scope] = WeakKeyDictionary()  # an attribute would be pickled by a cache


@contextmanager
def serving(is_websocket: bool = False) -> Iterator[None]:
    """The requester lasts until the next one, since a WSGI response is streamed after the application has returned."""
    requester.set(served := Served())
    served.in_progress = not is_websocket  # which carries many inputs
    try:
        yield
    finally:
        served.in_progress = False


def remember_turn(work: object, /, *args: Any, **kwargs: Any) -> None:
    if scope := current_scope():
        _made_in[work] = made_in = scope.copy(linger_seconds=float("inf"))
        made_in.answers = True


def return_to_turn(work: object, /, *args: Any, **kwargs: Any) -> AbstractContextManager[None]:
    scope = _made_in.get(work)
    return lingering(scope) if scope else nullcontext()


def hook_deferred(kind: type) -> None:
    """For what is made in a handler and called after it has returned: a response, or a background task."""
    before(kind, "__init__", remember_turn)
    around(kind, "__call__", return_to_turn)


def chunks_in_turn(original: Function) -> Function:
    """Also for a body made in no turn: one that it opens must not stay on the thread when its client hangs up."""
    scope_of = tolerant(_made_in.get, original.__module__)

    def chunks(response: Any) -> Any:
        if not getattr(response, "is_streamed", True):
            return original(response)
        with (resumed := Resumed(scope_of(response))):  # Django reads all of an async body here
            body = iter(original(response))

        def next_chunk() -> Any:
            with resumed:
                return next(body)

        return iter(next_chunk, object())

    return chunks
