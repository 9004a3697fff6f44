"""Django, under WSGI and ASGI."""

from types import ModuleType

from turnmeter.hooks.patches import around, before, patch
from turnmeter.hooks.serving import chunks_in_turn, remember_turn, return_to_turn, serving
from turnmeter.recorder.libraries import Library


def _hook_handler(base: ModuleType) -> None:
    for name in ("get_response", "get_response_async"):
        around(base.BaseHandler, name, lambda handler, request: serving())


def _hook_response(response: ModuleType) -> None:
    before(response.StreamingHttpResponse, "__init__", remember_turn)
    patch(response.StreamingHttpResponse, "__iter__", chunks_in_turn)


def _hook_asgi(asgi: ModuleType) -> None:
    around(asgi.ASGIHandler, "send_response", lambda handler, response, send: return_to_turn(response))


LIBRARY = Library(
    tried="4.2 and 5.2",
    hooks={
        "django.core.handlers.base": _hook_handler,
        "django.http.response": _hook_response,
        "django.core.handlers.asgi": _hook_asgi,
    },
)
