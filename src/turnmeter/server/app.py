"""The routes of `turnmeter serve`."""

import asyncio
import os
import socket
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route

from turnmeter.analysis import TOPICS
from turnmeter.analysis.dashboard import one_page, pictured_receipt
from turnmeter.analysis.groups import check_labels
from turnmeter.errors import TurnmeterError
from turnmeter.render import html
from turnmeter.render.html import assets
from turnmeter.server import traces
from turnmeter.server.access import Guard
from turnmeter.server.counters import Counters
from turnmeter.store import Filter, Grouping, Store

Query = tuple[tuple[str, str], ...]
Parse = Callable[[Query], tuple[Filter, Grouping]]

_PAGES = ["overview", *TOPICS]
_FIELDS = ("since", "until", "run", "agent", "model", "label", "by")
_COMPACT_EVERY_S = 60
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
    parse: Parse,
    token: str | None,
    hosts: Iterable[str],
    clickhouse: str | None = None,
) -> None:
    """Until interrupted. `parse` reads a URL's filters as the command line reads its own."""
    site = _Site(root, parse, clickhouse)
    app = Starlette(
        routes=[
            Route("/", site.page),
            Route("/metrics", site.metrics),
            Route("/turn/{turn:path}", site.receipt),
            Route(f"/{assets.CHART_LIBRARY}", _chart_library),
            *traces.routes(root),
            *(Route(f"/{name}", site.page) for name in TOPICS),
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

        That loses nothing: a batch is on disk before it is acknowledged, and compaction may be killed at any point.
        """
        deadline = threading.Timer(_STOP_WITHIN_S, os._exit, [0])
        deadline.daemon = True
        deadline.start()
        await super().shutdown(sockets)


class _Site:
    def __init__(self, root: Path, parse: Parse, clickhouse: str | None) -> None:
        self._root = root
        self._parse = parse
        self._clickhouse = clickhouse
        self._counters = Counters(root, clickhouse)
        self._readers = ThreadPoolExecutor(_READ_AT_ONCE)
        self._scraping = threading.Lock()
        self._waiting = 0

    @asynccontextmanager
    async def lifespan(self, app: Starlette) -> AsyncIterator[None]:
        compacting = asyncio.create_task(self._keep_compacting())
        yield
        compacting.cancel()
        self._readers.shutdown(cancel_futures=True)  # waits, since a signal may end the process straight after

    async def page(self, request: Request) -> Response:
        view = _view(request, request.url.path.strip("/") or "overview")
        try:
            selection = self._parse(view.query)
        except TurnmeterError as error:
            return _html(html.message(view, "That filter cannot be used", str(error)), 400)
        return await self._in_turn(self._page, view, *selection)

    async def receipt(self, request: Request) -> Response:
        return await self._in_turn(self._receipt, _view(request, "turn"), request.path_params["turn"])

    async def metrics(self, request: Request) -> Response:
        return await self._in_turn(self._metrics)

    def _page(self, view: html.View, filter: Filter, grouping: Grouping) -> Response:
        try:
            with Store.open(filter, grouping, self._root, self._clickhouse) as store:
                try:
                    check_labels(store, [*grouping.labels, *filter.labels])
                except TurnmeterError as error:
                    return _html(html.message(view, "Nothing matches", str(error)), 400 if grouping.labels else 200)
                if store.is_empty() and not store.damaged:
                    return _html(html.message(view, "Nothing matches" if view.query else "Nothing is recorded yet"))
                return _html(html.live(view, one_page(store, view.name), time.time()))
        except TurnmeterError as error:
            return _html(html.message(view, "The data could not be read", str(error)), 500)

    def _receipt(self, view: html.View, prefix: str) -> Response:
        try:
            with Store.open(root=self._root, clickhouse=self._clickhouse) as store:
                return _html(html.live(view, {view.name: pictured_receipt(store, prefix or None)}, time.time()))
        except TurnmeterError as error:
            return _html(html.message(view, "That turn cannot be shown", str(error)), 404)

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

    def _compact(self) -> None:
        with suppress(TurnmeterError), Store.open(root=self._root):
            pass

    async def _keep_compacting(self) -> None:
        """From the start, so that the first visitor finds the cache built."""
        while True:
            await asyncio.wrap_future(self._readers.submit(self._compact))
            await asyncio.sleep(_COMPACT_EVERY_S)


def _view(request: Request, name: str) -> html.View:
    query = [(key, value.strip()) for key in _FIELDS for value in request.query_params.getlist(key) if value.strip()]
    return html.View(name, _PAGES, tuple(query))


def _html(text: str, status: int = 200) -> Response:
    return HTMLResponse(text, status, _HEADERS)


def _chart_library(request: Request) -> Response:
    headers = _HEADERS | {"Content-Encoding": "gzip", "Cache-Control": "private, max-age=86400"}
    return Response(assets.chart_library_gzip(), headers=headers, media_type="text/javascript")


def _not_found(request: Request, error: Exception) -> Response:
    return _html(html.message(_view(request, "missing"), "There is no such page", "Choose one from the menu."), 404)
