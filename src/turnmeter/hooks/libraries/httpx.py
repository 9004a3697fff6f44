"""httpx and httpx2, at the transport: below every SDK's retry loop."""

from collections.abc import Hashable
from operator import itemgetter
from types import ModuleType
from typing import Any

from turnmeter.hooks.budgeted import Changes
from turnmeter.hooks.patches import patch
from turnmeter.hooks.plain_requests import model_of_form
from turnmeter.hooks.taps import AsyncTap, SyncTap, Tap, tapping, tapping_async
from turnmeter.recorder.attempts import TELLING_HEADERS, Attempt
from turnmeter.recorder.context import begin
from turnmeter.recorder.libraries import Library
from turnmeter.wire.routes import find_route

_TELLING_HEADERS = frozenset(name.encode() for name in TELLING_HEADERS)
_name_and_value = itemgetter(1, 2)


def _begin(request: Any, worker: Hashable) -> Attempt | None:
    url = request.url
    if (route := find_route(request.method, url.path)) is None:
        return None
    body = getattr(request, "_content", None)
    if body is None and (fields := getattr(request.stream, "fields", None)):
        body = model_of_form((field.name, getattr(field, "value", None)) for field in fields)
    return begin(route, url.host, request.headers, body, worker)


def _amend(request: Any, changes: Changes) -> Any:
    """A copy, since the SDK may send its own again."""
    url, body = request.url, getattr(request, "_content", None)
    if not (changed := changes.to((url.scheme, url.host, url.port), request.headers.raw, body)):
        return request
    headers, new_body = changed
    content = {"stream": request.stream} if new_body is body else {"content": new_body}
    return type(request)(request.method, request.url, headers=headers, extensions=request.extensions, **content)


def _tap(response: Any, attempt: Attempt, tap: Tap) -> None:
    headers = response.headers
    try:  # httpx's own look-up of a missing header costs as much as reading a small reply
        listed = dict(map(_name_and_value, headers._list))
        encoding = headers["content-encoding"] if b"content-encoding" in listed else None
        attempt.respond(response.status_code, headers, encoding, not _TELLING_HEADERS.isdisjoint(listed))
    except (AttributeError, TypeError, IndexError):
        attempt.respond(response.status_code, headers, headers.get("content-encoding"))
    tap.attempt, tap.stream, response.stream = attempt, response.stream, tap


def _hook(httpx: ModuleType) -> None:
    sync_tap = type("ResponseStream", (SyncTap, httpx.SyncByteStream), {})
    async_tap = type("AsyncResponseStream", (AsyncTap, httpx.AsyncByteStream), {})
    patch(httpx.HTTPTransport, "handle_request", tapping(_begin, _tap, sync_tap, _amend))
    patch(httpx.AsyncHTTPTransport, "handle_async_request", tapping_async(_begin, _tap, async_tap, _amend))


LIBRARY = Library(tried="httpx 0.29 and httpx2 2.18", hooks={"httpx": _hook, "httpx2": _hook})
