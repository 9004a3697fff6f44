"""DSPy: the outermost module is a turn. It brings an HTTP client of its own, lm15's."""

from collections.abc import Hashable
from dataclasses import replace
from importlib import import_module
from types import ModuleType
from typing import Any
from urllib.parse import urlsplit

from turnmeter.hooks.budgeted import Changes
from turnmeter.hooks.libraries.retry_layers import before_backoff, before_wrapping
from turnmeter.hooks.patches import before, patch, runs, tolerant
from turnmeter.hooks.plain_requests import begin_plain
from turnmeter.hooks.taps import AsyncTap, SyncTap, Tap, tapping, tapping_async
from turnmeter.recorder.attempts import Attempt
from turnmeter.recorder.libraries import Layer, Library
from turnmeter.recorder.regions import Region, framework_region
from turnmeter.wire.routes import find_route


def _region(module: object, /, *args: Any, **kwargs: Any) -> Region:
    return framework_region(type(module).__name__, None)


def _hook(module: ModuleType) -> None:
    runs(module.Module, "__call__ acall", _region)


def _begin(request: Any, worker: Hashable) -> Attempt | None:
    url = urlsplit(request.url)
    route = find_route(request.method, url.path)
    return begin_plain(route, url.hostname, request.headers, request.body, worker) if route else None


def _amend(request: Any, changes: Changes) -> Any:
    url = urlsplit(request.url)
    changed = changes.to((url.scheme, url.hostname, url.port), request.headers, request.body)
    return replace(request, headers=list(changed[0].items()), body=changed[1]) if changed else request


def _tap(response: Any, attempt: Attempt, tap: Tap) -> None:
    attempt.respond(response.status, {name.lower(): value for name, value in response.headers}, None)
    tap.attempt, tap.stream, response._chunks = attempt, response._chunks, tap


def _hook_transports(transports: ModuleType) -> None:
    begin, tap = tolerant(_begin, "lm15"), tolerant(_tap, "lm15")
    patch(transports.StdlibTransport, "stream", tapping(begin, tap, SyncTap, _amend))
    patch(transports.StdlibAsyncTransport, "_do_stream", tapping_async(begin, tap, AsyncTap, _amend))


def _hook_retries(execution: ModuleType) -> None:
    before(import_module("dspy.clients.errors"), "wrap_error", before_wrapping)
    before(execution, "_delay", before_backoff)


LIBRARY = Library(
    tried="3.5",
    hooks={
        "dspy.primitives.module": _hook,
        "dspy._vendor.lm15.transports": _hook_transports,
        "dspy.clients.execution": _hook_retries,
    },
    layers=(Layer("dspy", "resend", "num_retries on dspy.LM", ("dspy.clients.execution",)),),
)
