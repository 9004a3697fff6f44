"""Flask, and Werkzeug under it."""

from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any

from turnmeter.hooks.patches import around, before, patch
from turnmeter.hooks.serving import chunks_in_turn, remember_turn, serving
from turnmeter.recorder.libraries import Library


def _serving(app: Any, environ: Any, start_response: Any) -> AbstractContextManager[None]:
    return serving(is_websocket="HTTP_UPGRADE" in environ)


def _hook_response(response: ModuleType) -> None:
    before(response.Response, "__init__", remember_turn)
    patch(response.Response, "iter_encoded", chunks_in_turn)


LIBRARY = Library(
    tried="2.2 and 3.1",
    hooks={
        "flask.app": lambda app: around(app.Flask, "__call__", _serving),
        "werkzeug.wrappers.response": _hook_response,
    },
)
