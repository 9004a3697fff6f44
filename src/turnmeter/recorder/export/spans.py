"""The live exporter: a thread of ours that sends each event soon after it is written, and waits out any outage."""

import atexit
import os
import sys
import time
from _thread import LockType
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from turnmeter import segments
from turnmeter.events.base import Event
from turnmeter.otlp.names import HEARTBEAT_SECONDS
from turnmeter.otlp.options import Options, resource
from turnmeter.otlp.sending import Endpoint, NotAccepted
from turnmeter.recorder.export.backlog import Busy
from turnmeter.recorder.export.sender import Sender
from turnmeter.recorder.export.sigterm import before_termination
from turnmeter.recorder.process import warn_once
from turnmeter.recorder.writer import Writer, chosen_sink

_LAUNCHER_VARIABLE = "TURNMETER_OTLP_LAUNCHER"  # set where `turnmeter run` will send what its program leaves
_GATHER_SECONDS = 0.25  # a request costs far more than a span
_LONGEST_BACKOFF_SECONDS = 5.0
_LONGEST_PAUSE_SECONDS = 3600.0
_PATIENCE_SECONDS = 2.0  # at exit, with an endpoint that accepts nothing
_FLUSH_SECONDS = 8.0  # at exit, in all. Docker kills after ten.


class Exporter:
    def __init__(self, url: str, options: Options) -> None:
        self._endpoint, self._resource = Endpoint(url), resource(options)
        self._process = 0

    def start(self) -> None:
        """Again in a forked child, which has no thread, and must not send its parent's memory."""
        if self._process != os.getpid():
            self._sender = Sender(self._endpoint, self._resource)
            # The one kind of queue that a signal handler may use. A lock asks for a flush, and is released after it.
            self._requests: SimpleQueue[LockType | None] = _unpatched("queue", "SimpleQueue")()
            self._is_woken = self._is_stopped = self._is_exiting = False
            self._process = os.getpid()
            with suppress(RuntimeError):  # at a limit on threads, or during shutdown
                _unpatched("_thread", "start_new_thread")(self._work, ())

    def opened(self, segment: Path) -> None:
        self.start()
        self._sender.follow(segment)

    def wrote(self, event: Event, in_segment: bool) -> None:
        self.start()
        self._sender.note(event, in_segment)
        if self._is_exiting and not sys.is_finalizing():  # from an exit handler that runs after ours
            self.flush_at_exit()
        elif not self._is_woken:
            self._is_woken = True
            self._requests.put(None)

    def flush_at_exit(self) -> None:
        self._is_exiting = self.flush()

    def flush(self) -> bool:
        """Wait while the endpoint keeps accepting, and say whether all was sent."""
        if self._process != os.getpid():
            return True
        (done := _unpatched("_thread", "allocate_lock")()).acquire()
        self._requests.put(done)
        deadline = time.monotonic() + _FLUSH_SECONDS
        while True:
            accepted = self._sender.accepted_requests()
            if done.acquire(timeout=_PATIENCE_SECONDS):
                return True
            if self._sender.accepted_requests() == accepted or time.monotonic() >= deadline:
                advice = "`turnmeter export URL` sends all that is recorded"
                warn_once("otlp_lost", f"some events have not reached {self._endpoint.name}; {advice}")
                return False

    def stop(self) -> None:
        self.flush()
        self._is_stopped = True
        self._requests.put(None)

    def _work(self) -> None:
        flushes: list[LockType] = []
        while not self._is_stopped:
            is_idle = not self._wait(HEARTBEAT_SECONDS, flushes, until_woken=True)
            pause_s, backoff_s = _GATHER_SECONDS, _GATHER_SECONDS
            while not self._is_stopped:
                self._wait(0 if flushes else pause_s, flushes)
                self._is_woken = False
                try:
                    self._sender.send(heartbeat=is_idle, leaving=bool(flushes))
                    break
                except Busy:
                    time.sleep(_GATHER_SECONDS / 5)
                except NotAccepted as failure:
                    warn_once("otlp_failed", f"events are kept until they can be sent: {failure}")
                    time.sleep(min(failure.wait_s(_GATHER_SECONDS), _LONGEST_PAUSE_SECONDS))
                    pause_s = failure.wait_s(backoff_s) - failure.retry_after_s
                    backoff_s = min(2 * backoff_s, _LONGEST_BACKOFF_SECONDS)
                except Exception as error:
                    warn_once("otlp_failed", f"events could not be sent: {type(error).__name__}")
                    time.sleep(_LONGEST_BACKOFF_SECONDS)
            while flushes:
                flushes.pop().release()

    def _wait(self, seconds: float, flushes: list[LockType], until_woken: bool = False) -> bool:
        """False if the time ran out. A flush ends any wait."""
        deadline = time.monotonic() + seconds
        with suppress(Empty):
            while (request := self._requests.get(timeout=max(deadline - time.monotonic(), 0))) is None:
                if until_woken:
                    return True
            flushes.append(request)
            return True
        return False


def _unpatched(module: str, name: str) -> Any:
    """Under gevent too we need a real thread, since a signal handler cannot wait for a greenlet."""
    if original := getattr(sys.modules.get("gevent.monkey"), "get_original", None):  # it may be half imported
        return original(module, name)
    return getattr(import_module(module), name)


@contextmanager
def exporting(writer: Writer, url: str, options: Options) -> Iterator[None]:
    exporter = writer.follower = Exporter(url, options)
    exporter.start()
    atexit.register(exporter.flush_at_exit)
    with ExitStack() as stack:
        if _LAUNCHER_VARIABLE not in os.environ:
            stack.enter_context(before_termination(exporter.flush))
        try:
            yield
        finally:
            writer.follower = None
            atexit.unregister(exporter.flush_at_exit)
            exporter.stop()


@contextmanager
def sending_leftovers(url: str, options: Options) -> Iterator[tuple[dict[str, str], Callable[[Event], None]]]:
    """Around a program that may be killed. Yields the variables that tell it so, and a way to send more events."""
    exporter, root = Exporter(url, options), segments.data_directory()
    try:
        segments.create_directory(root)
        has_segments = os.access(root, os.W_OK) and chosen_sink() == "file"
    except OSError:
        has_segments = False
    exporter.start()
    yield {_LAUNCHER_VARIABLE: "1"} if has_segments else {}, partial(exporter.wrote, in_segment=False)
    exporter.stop()
