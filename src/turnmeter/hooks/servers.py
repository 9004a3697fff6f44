"""Where a server begins a request, or a queue a task. The same question in another one is someone else's."""

from functools import partial
from types import ModuleType
from typing import Any

from turnmeter.hooks import follow_workers
from turnmeter.hooks.patches import Function, before, patch, undo
from turnmeter.recorder.scopes import requester, scope_variable


def _begin_request(*args: Any, **kwargs: Any) -> None:
    """It lasts until the next one, since a WSGI response is streamed after the application has returned."""
    requester.set(object())


def _begin_afresh(*args: Any, **kwargs: Any) -> None:
    """After a large body, asyncio hands a request the context of the one before it on that connection."""
    if requester.get():
        scope_variable.set(None)
    _begin_request()


def _hook(kind: type, name: str, begin: Function = _begin_request) -> None:
    follow_workers()
    before(kind, name, begin)


def hook_uvicorn(protocol: ModuleType) -> None:
    """Each of its HTTP and WebSocket modules has one class that runs the application."""
    for kind in list(vars(protocol).values()):
        if isinstance(kind, type) and "run_asgi" in vars(kind):
            _hook(kind, "run_asgi", _begin_afresh)


def hook_starlette(applications: ModuleType) -> None:
    def make(original: Function) -> Function:
        # With these very parameters: uvicorn takes whatever can be called without arguments for a factory.
        async def __call__(app: Any, scope: Any, receive: Any, send: Any) -> Any:
            _begin_request()
            return await original(app, scope, receive, send)

        return __call__

    follow_workers()
    patch(applications.Starlette, "__call__", make)


def hook_aiohttp(web_app: ModuleType) -> None:
    _hook(web_app.Application, "_handle")


def hook_flask(app: ModuleType) -> None:
    _hook(app.Flask, "__call__")


def hook_django(base: ModuleType) -> None:
    _hook(base.BaseHandler, "get_response")
    _hook(base.BaseHandler, "get_response_async")


def _begin_task(task_id: str, **kwargs: Any) -> None:
    requester.set(task_id)  # which its retries keep


def hook_celery(signals: ModuleType) -> None:
    follow_workers()
    signals.task_prerun.connect(_begin_task)
    undo.append(partial(signals.task_prerun.disconnect, _begin_task))
