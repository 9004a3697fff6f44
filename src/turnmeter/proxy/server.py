"""Listens on one port for each upstream, and records until told to stop."""

import asyncio
import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial

from aiohttp import web

from turnmeter import hooks
from turnmeter.budgets import Budget
from turnmeter.errors import TurnmeterError
from turnmeter.hooks.libraries import load_all
from turnmeter.proxy.relay import MAX_HEADER_BYTES, Relay
from turnmeter.proxy.upstreams import LOOPBACK, Upstream, proxy_exemption
from turnmeter.recorder.live import configure, recorder, writer

_DRAIN_SECONDS = 600  # as long as the SDKs wait for a reply
_ORPHAN_SECONDS = 2  # for what a finished program left running
_BACKLOG = 4096
_OPEN_FILES = 65536

# aiohttp's own messages quote request lines and headers.
_silent = logging.Logger("turnmeter.proxy", logging.CRITICAL + 1)

Listeners = Mapping[socket.socket, Upstream]


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except (OSError, OverflowError) as error:
        number = getattr(error, "errno", None) or 0
        reason = os.strerror(number) if number > 0 else "no such address"
        raise TurnmeterError(f"cannot listen on {host}:{port}: {reason}; choose another --host or --port") from None


def serve(listeners: Listeners, budget: Budget | None, on_ready: Callable[[], None]) -> None:
    """The first SIGTERM or SIGINT lets the requests in flight finish. A second cuts them short."""
    if sys.platform != "win32":
        import resource

        with suppress(ValueError, OSError):  # each stream takes two
            soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
            wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else hard
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    stops: asyncio.Queue[None] = asyncio.Queue()
    with _recording(budget), asyncio.Runner() as runner:
        for number in (signal.SIGTERM, signal.SIGINT):
            if sys.platform == "win32":
                signal.signal(number, lambda *_: runner.get_loop().call_soon_threadsafe(stops.put_nowait, None))
            else:
                runner.get_loop().add_signal_handler(number, stops.put_nowait, None)
        on_ready()
        runner.run(_serve(listeners, stops, _DRAIN_SECONDS))


@contextmanager
def beside_program(upstreams: Mapping[str, Upstream], budget: Budget | None, run_id: str) -> Iterator[dict[str, str]]:
    """Serves from a thread, and yields the variables that send a program there."""
    listeners, variables = {}, proxy_exemption(os.environ)
    for name, upstream in upstreams.items():
        listeners[listener := listen(LOOPBACK, 0)] = upstream
        variables[name] = upstream.base_url(LOOPBACK, listener.getsockname()[1])
    stops: asyncio.Queue[None] = asyncio.Queue()
    with _recording(budget, run_id):
        loop = asyncio.new_event_loop()
        serving = _serve(listeners, stops, _ORPHAN_SECONDS)
        thread = threading.Thread(target=loop.run_until_complete, args=(serving,), daemon=True)
        thread.start()
        try:
            yield variables
        finally:
            loop.call_soon_threadsafe(stops.put_nowait, None)
            thread.join()
            loop.close()


@contextmanager
def _recording(budget: Budget | None, run_id: str | None = None) -> Iterator[None]:
    hooks.uninstall()  # under `turnmeter run`, our own requests to the upstream would be recorded as well
    configure([budget] if budget else [])
    recorder.libraries.add(*load_all())
    try:
        writer.start()
    except ValueError as error:
        raise TurnmeterError(str(error)) from None
    writer.run_id = run_id or writer.run_id
    try:
        yield
    finally:
        hooks.uninstall()  # which also winds up the recorder


async def _serve(listeners: Listeners, stops: asyncio.Queue[None], drain_seconds: float) -> None:
    relay, sites, runners = Relay(), [], []
    for listener, upstream in listeners.items():
        server = web.Server(
            partial(relay.handle, upstream),
            handler_cancellation=True,
            auto_decompress=False,
            access_log=None,
            logger=_silent,
            max_line_size=MAX_HEADER_BYTES,
            max_field_size=MAX_HEADER_BYTES,
        )
        runners.append(runner := web.ServerRunner(server, shutdown_timeout=0.1))
        await runner.setup()
        sites.append(site := web.SockSite(runner, listener, backlog=_BACKLOG))
        await site.start()
    await stops.get()
    relay.draining = True
    for site in sites:
        await site.stop()
    with suppress(TimeoutError):
        async with asyncio.timeout(drain_seconds):
            while relay.in_flight and stops.empty():
                await asyncio.sleep(0.02)
    for runner in runners:
        await runner.cleanup()
    await relay.close()
