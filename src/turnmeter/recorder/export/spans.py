"""Sends turns, calls and tool runs as spans while the program runs, from a thread of ours."""

import atexit
from collections.abc import Iterator
from contextlib import contextmanager

from turnmeter.errors import TurnmeterError
from turnmeter.events.base import Event
from turnmeter.otlp.options import Options, resource
from turnmeter.otlp.outgoing import SPANS_PER_REQUEST, Spanned, request_of, span_of
from turnmeter.otlp.sending import Endpoint
from turnmeter.recorder.outbox import Outbox
from turnmeter.recorder.process import warn_once
from turnmeter.recorder.writer import Writer

_CAPACITY = 8192
_GATHER_SECONDS = 0.25  # a request costs far more than a span
_RETRY_WAITS_S = (0.5,)


class _Exporter:
    def __init__(self, writer: Writer, url: str, options: Options) -> None:
        self._writer = writer
        self._endpoint, self._resource = Endpoint(url, _RETRY_WAITS_S), resource(options)
        self._outbox = Outbox("otlp", self._deliver, _CAPACITY, SPANS_PER_REQUEST, _GATHER_SECONDS)

    def take(self, event: Event) -> None:
        if isinstance(event, Spanned):
            self._outbox.put(event)

    def _deliver(self, events: list[Spanned]) -> None:
        resource = self._resource | {"turnmeter.dropped_spans": self._outbox.dropped or None}
        try:
            self._outbox.count_dropped(self._endpoint.send(request_of(list(map(span_of, events)), resource)))
        except TurnmeterError as error:
            self._outbox.count_dropped(len(events))
            warn_once("otlp_failed", f"spans are being dropped, and counted: {error}")

    def finish(self) -> None:
        if lost := self._outbox.flush() + self._outbox.dropped:
            advice = f"`turnmeter export URL --run {self._writer.run_id}` sends what was recorded"
            warn_once("otlp_lost", f"spans that did not reach {self._endpoint.name}: {lost}; {advice}")


@contextmanager
def exporting(writer: Writer, url: str, options: Options) -> Iterator[None]:
    exporter = _Exporter(writer, url, options)
    writer.listeners.append(exporter.take)
    atexit.register(exporter.finish)
    try:
        yield
    finally:
        writer.listeners.remove(exporter.take)
        atexit.unregister(exporter.finish)
        exporter.finish()
