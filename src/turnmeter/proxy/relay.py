"""Passes one request to its upstream and the response back, showing both to the recorder."""

import asyncio
import os
from collections.abc import Mapping

import aiohttp
from aiohttp import web
from multidict import CIMultiDict, CIMultiDictProxy

from turnmeter.budgets import BudgetExceeded
from turnmeter.hooks.budgeted import COUNTED_HEADER, Changes, clear_async
from turnmeter.proxy import marks
from turnmeter.proxy.refusals import error_response
from turnmeter.proxy.upstreams import Upstream
from turnmeter.recorder.attempts import PROXY_HEADER, Attempt
from turnmeter.recorder.live import recorder
from turnmeter.recorder.process import new_event_id
from turnmeter.recorder.scopes import Caller
from turnmeter.wire.routes import Route, find_route

MAX_BODY_BYTES = 128 * 2**20
MAX_HEADER_BYTES = 2**16
# Stands for our event's id where a request was never sent, so that a hooked client's record of it is no call.
REFUSED = "refused"

_CONNECT_SECONDS = 5
_HOP_BY_HOP = (
    *("connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection"),
    *("te", "trailer", "transfer-encoding", "upgrade", "host", "expect"),
)
_READABLE_ENCODINGS = ("gzip", "deflate", "identity")


class _Refusal(Exception):
    """Its arguments are a status, a code and a message."""


class Relay:
    def __init__(self) -> None:
        self.in_flight: set[asyncio.Task[object] | None] = set()
        self.draining = False
        self._turns = marks.MarkedTurns()
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(connect=_CONNECT_SECONDS, ceil_threshold=60),  # then the client decides
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("accept", "accept-encoding", "content-type", "user-agent"),
            auto_decompress=False,
            max_field_size=MAX_HEADER_BYTES,
        )

    async def close(self) -> None:
        await self._session.close()

    async def handle(self, upstream: Upstream, request: web.BaseRequest) -> web.StreamResponse:
        """Cancelled if the client leaves, which closes the connection to the upstream."""
        self.in_flight.add(task := asyncio.current_task())
        if request.transport:  # so that nothing is left unsent once this returns
            request.transport.set_write_buffer_limits(0)
        route = find_route(request.method, request.rel_url.raw_path)
        try:
            return await self._forward(upstream, request, route)
        except _Refusal as refusal:
            response = error_response(route.api if route else "", *refusal.args)
            response.headers[PROXY_HEADER] = f"{REFUSED} {upstream.host}"
            return await self._send(request, response)
        finally:
            self.in_flight.discard(task)

    async def _forward(self, upstream: Upstream, request: web.BaseRequest, route: Route | None) -> web.StreamResponse:
        reads_body = route is not None and not route.subject
        await _admit(request, reads_body)
        headers = _end_to_end(request.headers)
        ours = {name.lower(): headers.pop(name) for name in list(headers) if name.lower().startswith(marks.PREFIXES)}
        body = await _whole_body(request) if reads_body else b""
        counted = ours.pop(COUNTED_HEADER, "").split()
        try:
            attempt = self._begin(upstream, request, route, body, ours) if route else None
            if attempt and attempt.reservation:
                body = await _within_budget(attempt, counted, headers, body)
        except BudgetExceeded as error:
            raise _Refusal(400, "budget_exceeded", str(error)) from None
        if attempt and "accept-encoding" in headers:
            headers["accept-encoding"] = _readable(headers["accept-encoding"])
        try:
            sending = self._session.request(
                request.method,
                upstream.target(request.raw_path),
                headers=headers,
                data=(body if reads_body else request.content) if request.body_exists else None,
                allow_redirects=False,
                proxy=upstream.via,
            )
            del body  # a long stream must not hold its prompt
            try:
                answer = await sending
            except (aiohttp.ClientError, TimeoutError) as error:
                return await self._send(request, _unreachable(upstream, route, attempt, error))
            async with answer:
                return await self._pass_back(request, answer, attempt)
        finally:
            if attempt:
                attempt.cancel()  # unless it has finished

    def _begin(
        self, upstream: Upstream, request: web.BaseRequest, route: Route, body: bytes, ours: Mapping[str, str]
    ) -> Attempt | None:
        legible = None if "content-encoding" in request.headers else body
        with self._turns.scope_of(marks.read(ours, request.headers)) as scope:
            # The requester is the machine, since a pool may send a retry down any of its connections.
            caller = Caller(scope, requester=request.remote)
            attempt = recorder.begin(route, upstream.host, request.headers, legible, caller)
        if attempt:
            call = attempt.call
            call.source, call.event_id, call.inferred = "proxy", new_event_id(), attempt.turn is not None
        return attempt

    async def _pass_back(
        self, request: web.BaseRequest, answer: aiohttp.ClientResponse, attempt: Attempt | None
    ) -> web.StreamResponse:
        """The recorder sees each chunk first, so a call is on record before the client can act on it."""
        headers, content = _end_to_end(answer.headers), answer.content
        if attempt:
            attempt.respond(answer.status, answer.headers, answer.headers.get("content-encoding"))
            headers[PROXY_HEADER] = _signature(attempt)
        if content.is_eof() and not content.exception():  # it is all here, and can go in one write
            body = _shown(attempt, content.read_nowait(), last=True)
            whole = web.Response(status=answer.status, reason=answer.reason, headers=headers, body=body)
            return await self._send(request, whole)
        response = web.StreamResponse(status=answer.status, reason=answer.reason, headers=headers)
        await self._start(request, response)
        while True:
            try:
                chunk = await content.readany()
            except Exception as error:
                if attempt:
                    attempt.fail(error)
                if request.transport:  # a cut reply must not look complete
                    request.transport.close()
                return response
            if content.at_eof():
                await response.write_eof(_shown(attempt, chunk, last=True))
                return response
            await response.write(_shown(attempt, chunk, last=False))

    async def _start(self, request: web.BaseRequest, response: web.StreamResponse) -> None:
        if self.draining:
            response.force_close()
        await response.prepare(request)

    async def _send(self, request: web.BaseRequest, response: web.Response) -> web.Response:
        await self._start(request, response)
        await response.write_eof()
        return response


async def _admit(request: web.BaseRequest, reads_body: bool) -> None:
    if not request.raw_path.startswith("/"):
        raise _Refusal(400, "not_a_base_url", "give the proxy's address as the SDK's base URL, not as HTTP_PROXY")
    if request.headers.get("upgrade", "").lower() == "websocket":
        raise _Refusal(400, "websocket", "the proxy does not carry WebSockets; give that client the provider's URL")
    if reads_body:
        _check_size(request.content_length or 0)
    if request.headers.get("expect", "").lower() == "100-continue" and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")


async def _within_budget(attempt: Attempt, counted: list[str], headers: CIMultiDict[str], body: bytes) -> bytes:
    """The body to send, once the budgets allow it."""
    if counted and attempt.reservation:
        attempt.reservation.skip(counted)
    await clear_async(attempt)
    if (answering := Changes(attempt).body(headers, body)) is None:
        return body
    headers.popall("content-length", None)
    return answering


async def _whole_body(request: web.BaseRequest) -> bytes:
    chunks, size = [], 0
    while chunk := await request.content.readany():
        _check_size(size := size + len(chunk))
        chunks.append(chunk)
    return b"".join(chunks)


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise _Refusal(413, "request_too_large", f"a model request may hold at most {MAX_BODY_BYTES >> 20} MiB")


def _end_to_end(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    kept = headers.copy()
    for name in (*_HOP_BY_HOP, *headers.get("connection", "").replace(" ", "").split(",")):
        kept.popall(name, None)
    return kept


def _readable(accepted: str) -> str:
    """The client may have a decoder for brotli or zstd that we lack."""
    kept = [each for each in accepted.split(",") if each.strip().lower().startswith(_READABLE_ENCODINGS)]
    return ",".join(kept).strip() or "identity"


def _shown(attempt: Attempt | None, chunk: bytes, last: bool) -> bytes:
    if attempt:
        attempt.feed(chunk)
        if last:
            attempt.end()
    return chunk


def _signature(attempt: Attempt) -> str:
    call = attempt.call
    return f"{REFUSED if call.proxy_event_id == REFUSED else call.event_id} {call.host}"


def _unreachable(upstream: Upstream, route: Route | None, attempt: Attempt | None, error: Exception) -> web.Response:
    """The error's own message may quote the URL, and so a key."""
    refused = type(error) is aiohttp.ClientConnectorError and error.errno
    message = f"no answer from {upstream.origin}: {os.strerror(refused) if refused else type(error).__name__}"
    response = error_response(route.api if route else "", 502, "upstream_unreachable", message)
    if attempt:
        attempt.fail(error)
        response.headers[PROXY_HEADER] = _signature(attempt)
    return response
