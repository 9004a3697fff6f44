"""httpx and httpx2, at the transport: below every SDK's retry loop."""

from collections.abc import AsyncIterator, Hashable, Iterator
from operator import itemgetter
from threading import get_ident
from types import ModuleType
from typing import Any

from turnmeter.hooks.patches import Function, patch
from turnmeter.hooks.workers import this_task
from turnmeter.recorder.attempts import PROXY_HEADER, Attempt, begin
from turnmeter.wire.routes import find_route

_PROXY_HEADER = PROXY_HEADER.encode()
_name_and_value = itemgetter(1, 2)


class _Tap:
    __slots__ = ("attempt", "stream")
    attempt: Attempt
    stream: Any

    def __del__(self) -> None:
        self.attempt.cancel()


class _SyncTap(_Tap):
    def __iter__(self) -> Iterator[bytes]:
        attempt = self.attempt
        try:
            for chunk in self.stream:
                attempt.feed(chunk)
                yield chunk
        except BaseException as error:
            attempt.fail(error)
            raise
        attempt.end()

    def close(self) -> None:
        self.attempt.cancel()
        self.stream.close()


class _AsyncTap(_Tap):
    """An iterator rather than a generator, which would leave the event loop one more to finalise."""

    def __aiter__(self) -> AsyncIterator[bytes]:
        self._chunks: Any = self.stream.__aiter__()
        return self

    async def __anext__(self) -> bytes:
        try:
            chunk: bytes = await self._chunks.__anext__()
        except StopAsyncIteration:
            self.attempt.end()
            raise
        except BaseException as error:
            self.attempt.fail(error)
            raise
        self.attempt.feed(chunk)
        return chunk

    async def aclose(self) -> None:
        self.attempt.cancel()
        await self.stream.aclose()


def _begin(request: Any, worker: Hashable) -> Attempt | None:
    url = request.url
    route = find_route(request.method, url.path)
    return begin(route, url.host, request.headers, getattr(request, "_content", None), worker) if route else None


def _tap(response: Any, attempt: Attempt, tap: _Tap) -> Any:
    headers = response.headers
    try:  # httpx's own look-up of a missing header costs as much as reading a small reply
        listed = dict(map(_name_and_value, headers._list))
        encoding = headers["content-encoding"] if b"content-encoding" in listed else None
        attempt.respond(response.status_code, headers, encoding, _PROXY_HEADER in listed)
    except (AttributeError, TypeError, IndexError):
        attempt.respond(response.status_code, headers, headers.get("content-encoding"))
    tap.attempt, tap.stream, response.stream = attempt, response.stream, tap
    return response


def hook(httpx: ModuleType) -> None:
    sync_tap = type("ResponseStream", (_SyncTap, httpx.SyncByteStream), {})
    async_tap = type("AsyncResponseStream", (_AsyncTap, httpx.AsyncByteStream), {})

    def make_sync(original: Function) -> Function:
        def handle_request(transport: Any, request: Any) -> Any:
            if (attempt := _begin(request, get_ident())) is None:
                return original(transport, request)
            try:
                response = original(transport, request)
            except BaseException as error:
                attempt.fail(error)
                raise
            return _tap(response, attempt, sync_tap())

        return handle_request

    def make_async(original: Function) -> Function:
        async def handle_async_request(transport: Any, request: Any) -> Any:
            if (attempt := _begin(request, this_task())) is None:
                return await original(transport, request)
            try:
                response = await original(transport, request)
            except BaseException as error:
                attempt.fail(error)
                raise
            return _tap(response, attempt, async_tap())

        return handle_async_request

    patch(httpx.HTTPTransport, "handle_request", make_sync)
    patch(httpx.AsyncHTTPTransport, "handle_async_request", make_async)
