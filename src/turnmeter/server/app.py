"""The routes of `turnmeter serve`."""

import asyncio
import os
import socket
import threading
from collections.abc import AsyncIterator, Callable, Iterable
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
from turnmeter.analysis.pictures import dashboard, pictured_receipt
from turnmeter.errors import TurnmeterError
from turnmeter.render import html
from turnmeter.render.html import assets
from turnmeter.report import Dashboard, Report
from turnmeter.server import traces
from turnmeter.server.access import Guard
from turnmeter.server.counters import Counters
from turnmeter.server.readings import Busy, Readings
from turnmeter.store import Filter, Grouping, Store

Query = tuple[tuple[str, str], ...]
Parse = Callable[[Query], tuple[Filter, Grouping]]

_PAGES = ["overview", *TOPICS]
_FIELDS = ("since", "until", "run", "agent", "model", "label", "by")
_COMPACT_EVERY_S = 60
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
        exception_handlers={404: _not_found, Busy: _busy},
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
        counters = Counters(root, clickhouse)
        self._dashboards = Readings(self._read_dashboard)
        self._receipts = Readings(self._read_receipt)
        self._metrics: Readings[None, bytes] = Readings(lambda _: counters.read())
        self._compactions = Readings(self._compact)

    @asynccontextmanager
    async def lifespan(self, app: Starlette) -> AsyncIterator[None]:
        self._dashboards.start(())  # so that the first visitor does not wait
        compacting = asyncio.create_task(self._keep_compacting())
        yield
        compacting.cancel()
        for readings in (self._dashboards, self._receipts, self._metrics, self._compactions):
            readings.close()  # waits, since the process may be ended by its signal straight after

    async def page(self, request: Request) -> Response:
        view = _view(request, request.url.path.strip("/") or "overview")
        try:
            self._parse(view.query)
        except TurnmeterError as error:
            return _html(html.message(view, "That filter cannot be used", str(error)), 400)
        try:
            reading = await self._dashboards.get(view.query, newest=_is_reload(request))
        except TurnmeterError as error:
            return _html(html.message(view, "The data could not be read", str(error)), 500)
        if reading.value is None:
            return _html(html.message(view, "Nothing matches" if view.query else "Nothing is recorded yet"))
        return _html(html.live(view, reading.value.pages, reading.at_s, reading.outdated))

    async def receipt(self, request: Request) -> Response:
        view = _view(request, "turn")
        try:
            reading = await self._receipts.get(request.path_params["turn"], newest=_is_reload(request))
        except TurnmeterError as error:
            return _html(html.message(view, "That turn cannot be shown", str(error)), 404)
        return _html(html.live(view, {view.name: reading.value}, reading.at_s, reading.outdated))

    async def metrics(self, request: Request) -> Response:
        reading = await self._metrics.get(None, newest=_is_reload(request))
        return Response(reading.value, headers=_HEADERS, media_type="text/plain; version=0.0.4")

    def _read_dashboard(self, query: Query) -> Dashboard | None:
        with Store.open(*self._parse(query), root=self._root, clickhouse=self._clickhouse) as store:
            return None if store.is_empty() else dashboard(store)

    def _read_receipt(self, prefix: str) -> Report:
        with Store.open(root=self._root, clickhouse=self._clickhouse) as store:
            return pictured_receipt(store, prefix or None)

    def _compact(self, _: None) -> None:
        with suppress(TurnmeterError), Store.open(root=self._root):
            pass

    async def _keep_compacting(self) -> None:
        while True:
            await asyncio.sleep(_COMPACT_EVERY_S)
            await self._compactions.get(None, newest=True)


def _view(request: Request, name: str) -> html.View:
    query = [(key, value.strip()) for key in _FIELDS for value in request.query_params.getlist(key) if value.strip()]
    return html.View(name, _PAGES, tuple(query))


def _is_reload(request: Request) -> bool:
    return request.headers.get("cache-control") in ("max-age=0", "no-cache")


def _html(text: str, status: int = 200) -> Response:
    return HTMLResponse(text, status, _HEADERS)


def _chart_library(request: Request) -> Response:
    headers = _HEADERS | {"Content-Encoding": "gzip", "Cache-Control": "private, max-age=86400"}
    return Response(assets.chart_library_gzip(), headers=headers, media_type="text/javascript")


def _not_found(request: Request, error: Exception) -> Response:
    return _html(html.message(_view(request, "missing"), "There is no such page", "Choose one from the menu."), 404)


def _busy(request: Request, error: Exception) -> Response:
    return PlainTextResponse("Too many readings are waiting. Try again shortly.", 503, {"Retry-After": "5"})
