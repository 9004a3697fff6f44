"""The routes of `turnmeter serve`."""

import asyncio
import os
import socket
import threading
from collections.abc import AsyncIterator, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route

from turnmeter.errors import TurnmeterError
from turnmeter.render import html
from turnmeter.render.html import assets
from turnmeter.render.html.addresses import Query, View
from turnmeter.server import traces
from turnmeter.server.access import Guard
from turnmeter.server.counters import Counters
from turnmeter.server.pages import PAGES, Pages, Parsers
from turnmeter.store import Store

_PACK_EVERY_S = 60
_READ_AT_ONCE, _MOST_WAITING = 2, 32
_STOP_WITHIN_S = 5  # Docker kills after ten
_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


def serve(
    listener: socket.socket,
    root: Path,
    parse: Parsers,
    token: str | None,
    hosts: Iterable[str],
    clickhouse: str | None = None,
) -> None:
    """Until interrupted."""
    site = _Site(root, parse, clickhouse)
    app = Starlette(
        routes=[
            Route("/", site.page),
            Route("/metrics", site.metrics),
            Route("/turn/{id:path}", site.page),
            Route("/session/{id:path}", site.page),
            Route(f"/{assets.CHART_LIBRARY}", _chart_library),
            *traces.routes(root),
            *(Route(f"/{name}", site.page) for name in PAGES),
        ],
        middleware=[Middleware(Guard, token, hosts), Middleware(GZipMiddleware, compresslevel=3)],
        exception_handlers={404: _not_found},
        lifespan=site.lifespan,
    )
    config = uvicorn.Config(app, log_level="warning", ws="none", server_header=False, proxy_headers=False)
    with suppress(KeyboardInterrupt):
        _Server(config).run([listener])


class _Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """A thread cannot be cancelled, so the process leaves without it.

        That loses nothing: a batch is on disk before it is acknowledged, and packing may be killed at any point.
        """
        deadline = threading.Timer(_STOP_WITHIN_S, os._exit, [0])
        deadline.daemon = True
        deadline.start()
        await super().shutdown(sockets)


class _Site:
    def __init__(self, root: Path, parse: Parsers, clickhouse: str | None) -> None:
        self._root = root
        self._pages = Pages(root, clickhouse, parse)
        self._counters = Counters(root, clickhouse)
        self._readers = ThreadPoolExecutor(_READ_AT_ONCE)
        self._scraping = threading.Lock()
        self._waiting = 0

    @asynccontextmanager
    async def lifespan(self, app: Starlette) -> AsyncIterator[None]:
        packing = asyncio.create_task(self._keep_packing())
        yield
        packing.cancel()
        self._readers.shutdown(cancel_futures=True)  # waits, since a signal may end the process straight after

    async def page(self, request: Request) -> Response:
        name = request.scope["path"].split("/")[1] or "overview"
        query = (*request.path_params.items(), *request.query_params.multi_items())
        return await self._in_turn(self._page, name, query)

    async def metrics(self, request: Request) -> Response:
        return await self._in_turn(self._metrics)

    def _page(self, name: str, query: Query) -> Response:
        status, text = self._pages.answer(name, query)
        return RedirectResponse(text, status, _HEADERS) if status == 303 else HTMLResponse(text, status, _HEADERS)

    def _metrics(self) -> Response:
        with self._scraping:
            return Response(self._counters.read(), headers=_HEADERS, media_type="text/plain; version=0.0.4")

    async def _in_turn(self, read: Callable[..., Response], *arguments: object) -> Response:
        """Reading takes memory, so only a few visitors read at once, and only so many may wait."""
        if self._waiting >= _MOST_WAITING:
            return PlainTextResponse("Too many readings are waiting. Try again shortly.", 503, {"Retry-After": "5"})
        self._waiting += 1
        try:
            return await asyncio.wrap_future(self._readers.submit(read, *arguments))
        finally:
            self._waiting -= 1

    def _pack(self) -> None:
        with suppress(TurnmeterError), Store.open(root=self._root):
            pass

    async def _keep_packing(self) -> None:
        """From the start, so that the first visitor finds the cache built."""
        while True:
            await asyncio.wrap_future(self._readers.submit(self._pack))
            await asyncio.sleep(_PACK_EVERY_S)


def _chart_library(request: Request) -> Response:
    headers = _HEADERS | {"Content-Encoding": "gzip", "Cache-Control": "private, max-age=86400"}
    return Response(assets.chart_library_gzip(), headers=headers, media_type="text/javascript")


def _not_found(request: Request, error: Exception) -> Response:
    text = html.live(View("missing"), title="There is no such page", text="Choose one from the menu.")
    return HTMLResponse(text, 404, _HEADERS)
