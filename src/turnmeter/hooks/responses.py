"""A streamed response, or a background task, runs after its handler has returned. It stays in the turn that made it."""

from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from turnmeter.hooks.patches import Function, around, before, patch, tolerant
from turnmeter.recorder.scopes import Bookmark, Scope, current_scope, staying

_made_in: WeakKeyDictionary[object, Scope] = WeakKeyDictionary()  # an attribute would be pickled by a cache


def _remember(work: object, /, *args: Any, **kwargs: Any) -> None:
    if scope := current_scope():
        _made_in[work] = scope.copy(linger_seconds=float("inf"))


def _return_to_turn(work: object, /, *args: Any, **kwargs: Any) -> AbstractContextManager[None]:
    scope = _made_in.get(work)
    return staying(scope) if scope else nullcontext()


def _chunks_in_turn(original: Function) -> Function:
    """Also for a body made in no turn: one that it opens must not stay on the thread when its client hangs up."""
    scope_of = tolerant(_made_in.get, original.__module__)

    def chunks(response: Any) -> Any:
        if not getattr(response, "is_streamed", True):
            return original(response)
        with (bookmark := Bookmark(scope_of(response))):  # Django reads all of an async body here
            body = iter(original(response))

        def next_chunk() -> Any:
            with bookmark:
                return next(body)

        return iter(next_chunk, object())

    return chunks


def _hook_callable(kind: type) -> None:
    before(kind, "__init__", _remember)
    around(kind, "__call__", _return_to_turn)


def hook_starlette(responses: ModuleType) -> None:
    _hook_callable(responses.StreamingResponse)
    _hook_callable(import_module("starlette.background").BackgroundTask)


def hook_sse_starlette(sse: ModuleType) -> None:
    _hook_callable(sse.EventSourceResponse)


def hook_werkzeug(response: ModuleType) -> None:
    before(response.Response, "__init__", _remember)
    patch(response.Response, "iter_encoded", _chunks_in_turn)


def hook_django(response: ModuleType) -> None:
    before(response.StreamingHttpResponse, "__init__", _remember)
    patch(response.StreamingHttpResponse, "__iter__", _chunks_in_turn)


def hook_django_asgi(asgi: ModuleType) -> None:
    around(asgi.ASGIHandler, "send_response", lambda handler, response, send: _return_to_turn(response))
