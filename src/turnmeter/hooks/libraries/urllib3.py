"""urllib3, which carries botocore and requests. Hooking here also sees the retries of an adapter's `Retry`."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import ModuleType
from typing import Any

from turnmeter.hooks.budgeted import Changes, clear, reading
from turnmeter.hooks.patches import Function, before, patch
from turnmeter.hooks.plain_requests import begin_plain
from turnmeter.recorder.attempts import Attempt
from turnmeter.recorder.context import refuse_retry, this_thread
from turnmeter.recorder.libraries import Library
from turnmeter.wire.routes import find_route

_TAP = "_turnmeter_tap"
_sending: ContextVar[Attempt | None] = ContextVar("turnmeter.sending", default=None)  # greenlets share a thread


class _Tap:
    """Only the first read says whether urllib3 will undo the encoding."""

    def __init__(self, attempt: Attempt, response: Any) -> None:
        self.attempt = attempt
        self.is_reading = False
        self._decodes: bool | None = None
        attempt.respond(response.status, response.headers, None)
        reading(attempt.reservation, False)

    @contextmanager
    def one_read(self) -> Iterator[None]:
        self.is_reading = True
        reading(self.attempt.reservation, True)
        try:
            yield
        except BaseException as error:
            self.attempt.fail(error)
            raise
        finally:
            self.is_reading = False
            reading(self.attempt.reservation, False)

    def feed(self, response: Any, chunk: bytes | None, decodes: bool | None) -> None:
        if self._decodes is None:
            self._decodes = response.decode_content if decodes is None else decodes
            if not self._decodes and (encoding := response.headers.get("content-encoding")):
                self.attempt.respond(response.status, response.headers, encoding)
        if chunk:
            self.attempt.feed(chunk)


def _urlopen(original: Function, tapped: type[Any]) -> Function:
    def urlopen(
        pool: Any, method: str, url: str, body: Any = None, headers: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        route = find_route(method.upper(), url.partition("?")[0])
        # Through a plain HTTP proxy the pool is the proxy's, and the URL is whole.
        host = url.split("/")[2].rpartition("@")[2].partition(":")[0] if route and "://" in url[:8] else pool.host
        attempt = begin_plain(route, host, headers, body, this_thread()) if route else None
        if attempt and attempt.reservation:
            clear(attempt)
            changed = Changes(attempt).to((pool.scheme, pool.host, pool.port), headers or pool.headers, body)
            headers, body = changed or (headers, body)
        _sending.set(attempt)
        try:
            response = original(pool, method, url, body, headers, *args, **kwargs)
        except BaseException as error:
            if attempt:
                attempt.fail(error)
            raise
        finally:
            _sending.set(None)
        if attempt and not attempt.finished:  # or it was retried, and this is a later attempt's response
            tap = _Tap(attempt, response)
            if not isinstance(response, tapped):  # a stand-in, such as vcrpy's, which holds the body as it was sent
                tap.feed(response, getattr(response, "data", None), False)
                attempt.end()
            elif kwargs.get("preload_content", True):
                tap.feed(response, response.data, None)
                attempt.end()
            else:
                setattr(response, _TAP, tap)
        return response

    return urlopen


def _before_retry(
    retry: Any, method: Any = None, url: Any = None, response: Any = None, error: Any = None, *args: Any, **kwargs: Any
) -> None:
    """urllib3 retries by calling `urlopen` from within itself, and counts each failure here first."""
    if attempt := _sending.get():
        if response is None:
            attempt.fail(error)
        else:
            attempt.respond(response.status, response.headers, None)
            attempt.end()


def _before_sleep(*args: Any, **kwargs: Any) -> None:
    if _sending.get():
        refuse_retry()


def _read(original: Function, whole_without_size: bool) -> Function:
    def read(
        response: Any, amt: int | None = None, decode_content: bool | None = None, *args: Any, **kwargs: Any
    ) -> Any:
        if (tap := getattr(response, _TAP, None)) is None:
            return original(response, amt, decode_content, *args, **kwargs)
        with tap.one_read():
            chunk = original(response, amt, decode_content, *args, **kwargs)
        tap.feed(response, chunk, decode_content)
        wanted_all = whole_without_size and (amt is None or amt < 0)
        if wanted_all or (amt != 0 and not chunk) or (response.isclosed() and not _holds_more(response)):
            tap.attempt.end()
        return chunk

    return read


def _holds_more(response: Any) -> bool:
    decoder = getattr(response, "_decoder", None)
    return bool(getattr(response, "_decoded_buffer", None) or getattr(decoder, "has_unconsumed_tail", None))


def _read_chunked(original: Function) -> Function:
    def tapped(tap: _Tap, response: Any, chunks: Iterator[bytes], decodes: bool) -> Iterator[bytes]:
        while True:
            with tap.one_read():
                chunk = next(chunks, None)
            if chunk is None:
                return tap.attempt.end()
            tap.feed(response, chunk, decodes)
            yield chunk

    def read_chunked(response: Any, amt: int | None = None, decode_content: bool | None = None) -> Any:
        chunks, tap = original(response, amt, decode_content), getattr(response, _TAP, None)
        return tapped(tap, response, chunks, bool(decode_content)) if tap else chunks

    return read_chunked


def _before_close(response: Any) -> None:
    """Also reached when the response is collected."""
    tap = getattr(response, _TAP, None)
    if tap and not tap.is_reading:  # or urllib3 is closing a broken stream, and is about to raise
        tap.attempt.cancel()


def _hook(urllib3: ModuleType) -> None:
    patch(urllib3.HTTPResponse, "read", lambda original: _read(original, True))
    if "read1" in vars(urllib3.HTTPResponse):
        patch(urllib3.HTTPResponse, "read1", lambda original: _read(original, False))
    patch(urllib3.HTTPResponse, "read_chunked", _read_chunked)
    before(urllib3.HTTPResponse, "close", _before_close)
    before(urllib3.Retry, "increment", _before_retry)
    before(urllib3.Retry, "sleep", _before_sleep)
    patch(urllib3.HTTPConnectionPool, "urlopen", lambda original: _urlopen(original, urllib3.HTTPResponse))


LIBRARY = Library(tried="1.26 and 2.8", hooks={"urllib3": _hook})
