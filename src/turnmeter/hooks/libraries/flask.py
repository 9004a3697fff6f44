"""Flask, and Werkzeug under it."""

import inspect
from contextlib import AbstractContextManager, nullcontext
from types import ModuleType
from typing import Any

from turnmeter.hooks.patches import around, before, patch
from turnmeter.hooks.serving import chunks_in_turn, remember_turn, serving
from turnmeter.recorder.context import current_scope, lingering, requester
from turnmeter.recorder.libraries import Library
from turnmeter.recorder.scopes import Served


def _serving(app: Any, environ: Any, start_response: Any) -> AbstractContextManager[None]:
    return serving(is_websocket="HTTP_UPGRADE" in environ)


def _making_response(app: object, returned: object) -> AbstractContextManager[None]:
    """A view may return a bare generator, of which Flask makes a response only after the view's turn has ended."""
    body, served = returned[0] if isinstance(returned, tuple) else returned, requester.get()
    is_bare = inspect.isgenerator(body) and not current_scope()
    return lingering(served.ended) if is_bare and isinstance(served, Served) and served.ended else nullcontext()


def _hook_app(app: ModuleType) -> None:
    around(app.Flask, "__call__", _serving)
    around(app.Flask, "make_response", _making_response)


def _hook_response(response: ModuleType) -> None:
    before(response.Response, "__init__", remember_turn)
    patch(response.Response, "iter_encoded", chunks_in_turn)


LIBRARY = Library(
    tried="2.2 and 3.1",
    hooks={
        "flask.app": _hook_app,
        "werkzeug.wrappers.response": _hook_response,
    },
)
