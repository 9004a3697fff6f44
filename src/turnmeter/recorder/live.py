"""The recorder of this process."""

import atexit
import os
from collections.abc import Sequence
from contextlib import ExitStack

from turnmeter.budgets import Budget, configured_budgets, store_settings
from turnmeter.errors import TurnmeterError
from turnmeter.otlp.options import configured
from turnmeter.recorder import process
from turnmeter.recorder.clock import Clock
from turnmeter.recorder.core import Recorder
from turnmeter.recorder.process import warn_once
from turnmeter.secret import workers_secret

recorder = Recorder(Clock())
writer = recorder.writer
on_alert = recorder.alerts.subscribe

_exporting = ExitStack()


def configure(more_budgets: Sequence[Budget] = ()) -> None:
    """Apply the settings now, and again at the first call if the program has since set variables, as from `.env`."""
    variables = _variables()

    def take_up_changes() -> None:
        if _variables() != variables:
            try:
                _apply(more_budgets)
            except TurnmeterError as error:
                warn_once("settings", str(error))

    _exporting.close()
    _apply(more_budgets)
    recorder.turns.before_first_use = take_up_changes


def _variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name.startswith(("TURNMETER_", "OTEL_"))}


def _apply(more_budgets: Sequence[Budget]) -> None:
    recorder.turns.set_budgets([*configured_budgets(), *more_budgets])
    recorder.turns.store_settings = store_settings()
    recorder.alerts.configure()
    recorder.share_conversations(workers_secret())
    options = configured()
    recorder.turns.follows_traces = bool(options.endpoint or options.record_traces)
    if options.endpoint and not writer.follower:  # one that runs has the main thread's SIGTERM
        from turnmeter.recorder.export.spans import exporting

        _exporting.enter_context(exporting(writer, options.endpoint, options))


def _forked() -> None:
    recorder.disown_parent()
    recorder.share_conversations(workers_secret())


process.after_fork(_forked)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=recorder.lock._at_fork_reinit)  # type: ignore[attr-defined]
    os.register_at_fork(after_in_child=process.notice_fork)
atexit.register(recorder.alerts.outbox.flush)
