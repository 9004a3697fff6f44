"""httpx and httpx2, at the transport: below every SDK's retry loop."""

from collections.abc import AsyncIterator, Hashable, Iterator
from threading import get_ident
from types import ModuleType
from typing import Any

from turnmeter.hooks.patches import Function, patch
from turnmeter.hooks.workers import this_task
from turnmeter.recorder.attempts import PROXY_HEADER, Attempt, begin
from turnmeter.wire.routes import find_route

_READ = (b"content-encoding", b"x-amzn-", PROXY_HEADER.encode())


class _Tap:
    __slots__ = ("_attempt", "_stream")

    def __init__(self, stream: Any, attempt: Attempt) -> None:
        self._stream = stream
        self._attempt = attempt

    def __del__(self) -> None:
        self._attempt.cancel()


class _SyncTap(_Tap):
    def __iter__(self) -> Iterator[bytes]:
        attempt = self._attempt
        try:
            for chunk in self._stream:
                attempt.feed(chunk)
                yield chunk
        except BaseException as error:
            attempt.fail(error)
            raise
        attempt.end()

    def close(self) -> None:
        self._attempt.cancel()
        self._stream.close()


class _AsyncTap(_Tap):
    """An iterator rather than a generator, which would leave the event loop one more to finalise."""

    def __aiter__(self) -> AsyncIterator[bytes]:
        self._chunks: Any = self._stream.__aiter__()
        return self

    async def __anext__(self) -> bytes:
        try:
            chunk: bytes = await self._chunks.__anext__()
        except StopAsyncIteration:
            self._attempt.end()
            raise
        except BaseException as error:
            self._attempt.fail(error)
            raise
        self._attempt.feed(chunk)
        return chunk

    async def aclose(self) -> None:
        self._attempt.cancel()
        await self._stream.aclose()


def _begin(request: Any, worker: Hashable) -> Attempt | None:
    url = request.url
    route = find_route(request.method, url.path)
    return begin(route, url.host, request.headers, getattr(request, "_content", None), worker) if route else None


def _tap(response: Any, attempt: Attempt, tap: type[_Tap]) -> Any:
    try:  # httpx's own look-up of a missing header costs as much as reading a small reply
        listed = response.headers._list
        headers = {key.decode("latin-1"): value.decode("latin-1") for _, key, value in listed if key.startswith(_READ)}
    except (AttributeError, TypeError, ValueError):
        headers = response.headers
    attempt.respond(response.status_code, headers, headers.get("content-encoding"))
    response.stream = tap(response.stream, attempt)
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
            return _tap(response, attempt, sync_tap)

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
            return _tap(response, attempt, async_tap)

        return handle_async_request

    patch(httpx.HTTPTransport, "handle_request", make_sync)
    patch(httpx.AsyncHTTPTransport, "handle_async_request", make_async)
