import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path

import click

from turnmeter import launch, segments, settings
from turnmeter.budgets import Budget, configured_budgets, store_settings
from turnmeter.cli.limits import action_options, budget_options
from turnmeter.errors import TurnmeterError
from turnmeter.events.base import Event
from turnmeter.otlp.options import configured
from turnmeter.recorder.writer import chosen_sink
from turnmeter.secret import secret_for_run
from turnmeter.supervision import supervising


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--proxy", is_flag=True, help="Record other languages too, through their base URLs.")
@budget_options
@action_options
@click.option("-q", "--quiet", is_flag=True, help="Print no summary.")
@click.argument("program", nargs=-1, required=True, metavar="-- COMMAND...")
def command(program: tuple[str, ...], proxy: bool, budget: Budget | None, quiet: bool) -> None:
    """Record every model call of COMMAND and of the Python processes that it starts."""
    _check_settings()
    run_id = segments.new_run_id()
    proxying = _proxy(budget, run_id) if proxy else nullcontext({})
    with (
        _exporting() as (exporting, export),
        proxying as base_urls,
        supervising(run_id, export, proxy) as supervisor,
        secret_for_run() as secret,
    ):
        environment = launch.environment(run_id, budget) | base_urls | secret | supervisor.variables | exporting
        try:
            status = launch.run(program, environment)
        except OSError as error:
            click.echo(f"turnmeter: cannot run {program[0]}: {error.strerror}", err=True)
            sys.exit(127 if isinstance(error, FileNotFoundError) else 126)
    if chosen_sink() == "file":
        _finish(run_id, launch.why_nothing_was_recorded(bool(supervisor.loaded), proxy), quiet)
    else:
        with suppress(OSError):
            segments.note_empty_run(run_id)
    launch.exit_as(status)


def _check_settings() -> None:
    """A mistake is told before the program starts, since inside it we could only warn and record nothing."""
    configured_budgets()
    try:
        chosen_sink()
    except ValueError as error:
        raise TurnmeterError(f"TURNMETER_SINK: {error}") from None
    store_settings()
    if settings.settings_file():
        from turnmeter.prices import PriceList
        from turnmeter.recorder.live import recorder

        for read in (recorder.alerts.configure, PriceList.from_settings):
            read()


def _exporting() -> AbstractContextManager[tuple[dict[str, str], Callable[[Event], None]]]:
    if not (url := (options := configured()).endpoint):
        return nullcontext(({}, lambda event: None))
    from turnmeter.recorder.export.spans import sending_leftovers

    return sending_leftovers(url, options)


def _proxy(budget: Budget | None, run_id: str) -> AbstractContextManager[dict[str, str]]:
    from turnmeter.proxy import server, upstreams

    found, notes = upstreams.program_upstreams(os.environ)
    for note in notes:
        click.echo(f"turnmeter: {note}", err=True)
    return server.beside_program(found, budget, run_id)


def _finish(run_id: str, reason: str, quiet: bool) -> None:
    """The program's exit status stands, whatever happens here."""
    try:
        from turnmeter import analysis
        from turnmeter.cli.output import emit, working
        from turnmeter.store import runs

        runs.note_end(segments.data_directory(), run_id)
        with working("Reading"):
            summary = analysis.run_summary(run_id)
        if summary is None:
            try:
                segments.note_empty_run(run_id)
                if not _is_writable(segments.data_directory()):
                    reason = f"Cannot write to {segments.data_directory()}. Set TURNMETER_DIR."
            except OSError as error:
                reason = f"Cannot write to {segments.data_directory()}: {error.strerror}. Set TURNMETER_DIR."
            click.echo(click.wrap_text(f"turnmeter: no model call was recorded. {reason}", 80), err=True)
        elif not quiet:
            click.echo(err=True)
            emit(summary, file=sys.stderr)
    except Exception as error:
        detail = error if isinstance(error, TurnmeterError) else type(error).__name__
        click.echo(f"turnmeter: no summary: {detail}", err=True)


def _is_writable(root: Path) -> bool:
    """Or could be made, if it is not there."""
    nearest = next(path for path in (root, *root.absolute().parents) if path.exists())
    return nearest.is_dir() and os.access(nearest, os.W_OK)
