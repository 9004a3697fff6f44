"""uvicorn. Each of its HTTP and WebSocket modules has one class that runs the application."""

from contextlib import AbstractContextManager
from functools import partial
from types import ModuleType
from typing import Any

from turnmeter.hooks.patches import around
from turnmeter.hooks.serving import serving
from turnmeter.recorder.context import requester, scope_variable
from turnmeter.recorder.libraries import Library
from turnmeter.recorder.scopes import Served

_PROTOCOLS = (
    *("http.h11_impl", "http.httptools_impl", "http.zttp_impl", "http.zttp_h2_impl"),
    *("websockets.websockets_impl", "websockets.websockets_sansio_impl", "websockets.wsproto_impl"),
)


def _serving(is_websocket: bool, /, *args: Any, **kwargs: Any) -> AbstractContextManager[None]:
    """After a large body, asyncio hands a request the context of the one before it on that connection."""
    if isinstance(requester.get(), Served):
        scope_variable.set(None)
    return serving(is_websocket)


def _hook(protocol: ModuleType) -> None:
    for kind in list(vars(protocol).values()):
        if isinstance(kind, type) and "run_asgi" in vars(kind):
            around(kind, "run_asgi", partial(_serving, ".websockets." in kind.__module__))


LIBRARY = Library(tried="0.30 and 0.58", hooks={f"uvicorn.protocols.{name}": _hook for name in _PROTOCOLS})
