"""Starts the live exporter, and the recording of trace ids, if the user asked. Otherwise neither is loaded."""

from contextlib import ExitStack

from turnmeter.otlp.options import configured

_running = ExitStack()


def start_if_configured() -> None:
    _running.close()
    options = configured()
    if options.endpoint:
        from turnmeter.recorder.exporter_queue import exporting

        _running.enter_context(exporting(options.endpoint, options))
    if options.endpoint or options.record_traces:
        from turnmeter.recorder.exporter_traces import following_traces

        _running.enter_context(following_traces())
