"""Starts the live exporter, and the recording of trace ids, if the user asked."""

from contextlib import ExitStack

from turnmeter.otlp.options import configured
from turnmeter.recorder import turns
from turnmeter.recorder.export.traces import place_within

_running = ExitStack()


def start_if_configured() -> None:
    _running.close()
    options = configured()
    if options.endpoint:
        from turnmeter.recorder.export.spans import exporting

        _running.enter_context(exporting(options.endpoint, options))
    turns.find_place = place_within if options.endpoint or options.record_traces else None
