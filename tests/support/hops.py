"""Real MCP servers behind a slow framework and a slow relay, and sample events of the hop."""

import asyncio
import os
import queue
import shutil
import socket
import subprocess
import threading
import time
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

import pytest

import turnmeter
from support import ROOT
from support.events import event
from support.planted import text
from turnmeter.events.hops import RoundTrip, Served

OWN = "PLANTED_own_token"


def trip(at=0.0, client_ms=300.0, **fields):
    return event(RoundTrip, at, **{"tool": "search", "server": "shop", "client_ms": client_ms} | fields)


def served(at=0.0, request_ms=82.0, **fields):
    return event(Served, at, **{"tool": "search", "traffic": "own", "request_ms": request_ms, "handler_ms": 2} | fields)


def sample():
    """Events in which every field of the hop is set, and matters. They belong to turn t1."""
    mine = {"turn_id": "t1", "turn_name": "answer"}
    return [
        trip(1.1, trip_id="a" * 16, argument_chars=12, result_chars=340, **mine),
        served(90_000, trip_id="a" * 16),
        trip(2.1, first_call=True, listing_ms=140.0, request_ms=80.0, handler_ms=1.0, **mine),
        trip(3.1, provider="api.openai.com", overlapped=True, request_ms=70.0, **mine),
        trip(4.1, tool="ping", probe=True, request_ms=60.0),
        trip(5.1, tool="fetch", error_type="tool_error", proxy_event_id="proxy.1", **mine),
        trip(5.1, tool="fetch", event_id="proxy.1"),
        served(6, traffic="third_party"),
    ]


def tool_server(kind):
    if kind == "mcp":
        from mcp.server.mcpserver import MCPServer as Server
    else:
        from fastmcp import FastMCP as Server
    server = Server("shop")

    @server.tool()
    async def ping() -> str:
        return "pong"

    @server.tool()
    async def sleep(ms: int = 30, note: str = "") -> str:
        await asyncio.sleep(ms / 1000)
        return text("result")

    @server.tool()
    async def broken(note: str = "") -> str:
        raise ValueError(text("error"))

    return server


def http_app(server):
    return server.http_app() if hasattr(server, "http_app") else server.streamable_http_app()


def is_own(scope):
    return scope["user"] == "us"


def framework(app, delay_s):
    """Verifies the caller, slowly, and strangers more slowly still."""

    async def slow(scope, receive, send):
        if scope["type"] == "http":
            ours = dict(scope["headers"]).get(b"authorization") == f"Bearer {OWN}".encode()
            scope["user"] = "us" if ours else "stranger"
            await asyncio.sleep(delay_s * (1 if ours else 3))
        await app(scope, receive, send)

    return slow


def timed_app(server, delay_s=0.0, own=is_own):
    return turnmeter.asgi(framework(http_app(server), delay_s), own=own)


@asynccontextmanager
async def serving(app):
    """The port of a real server."""
    import uvicorn

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=1))
        running = asyncio.create_task(server.serve([listener]))
        while not server.started and not running.done():
            await asyncio.sleep(0.005)
        try:
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            await running


@contextmanager
def serving_in_thread(app):
    async def run():
        async with serving(app) as port:
            ports.put(port)
            await asyncio.to_thread(over.wait)

    ports, over = queue.Queue(), threading.Event()
    thread = threading.Thread(target=asyncio.run, args=(run(),))
    thread.start()
    try:
        yield ports.get(timeout=60)
    finally:
        over.set()
        thread.join()


@asynccontextmanager
async def relay(port, round_trip_s):
    """The port of a relay that holds every byte for half the round trip, each way."""

    async def carry(reader, writer):
        loop = asyncio.get_running_loop()
        with suppress(OSError):
            while data := await reader.read(65536):
                loop.call_later(round_trip_s / 2, lambda data=data: writer.is_closing() or writer.write(data))
        await asyncio.sleep(round_trip_s)
        writer.close()

    async def connect(reader, writer):
        with suppress(asyncio.CancelledError):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
            await asyncio.gather(carry(reader, far_writer), carry(far_reader, writer))

    server = await asyncio.start_server(connect, "127.0.0.1", 0)
    try:
        yield server.sockets[0].getsockname()[1]
    finally:
        server.close()


@asynccontextmanager
async def connected(port, token=OWN, query="", **options):
    import httpx2
    from mcp import Client
    from mcp.client.streamable_http import streamable_http_client

    async with (
        httpx2.AsyncClient(headers={"authorization": f"Bearer {token}"}, timeout=60) as http,
        Client(streamable_http_client(f"http://127.0.0.1:{port}/mcp{query}", http_client=http), **options) as client,
    ):
        yield client


def need_php():
    if not shutil.which("php"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("php is not installed: apt-get install php-cli")


@contextmanager
def php_server():
    """The port of the PHP example, which logs to server.log."""
    need_php()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["php", "-S", f"127.0.0.1:{port}", ROOT / "examples/hop/server.php"]
    with open("server.log", "w") as log:
        php = subprocess.Popen(command, stderr=log, env=os.environ | {"TOOLS_TOKEN": OWN})
    try:
        while "started" not in Path("server.log").read_text():
            assert php.poll() is None, Path("server.log").read_text()
            time.sleep(0.01)
        yield port
    finally:
        php.terminate()
        php.wait()


def report_rows(table="hop_by_tool", **filter):
    from turnmeter import analysis
    from turnmeter.store import Filter, Store

    with Store.open(Filter(**filter)) as store:
        return next((each.rows for each in analysis.report(store, ["hop"]).tables if each.name == table), [])
