"""How every command prints its result."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from threading import Timer
from typing import IO, Any

import click

from turnmeter.render import json
from turnmeter.report import Report

_PATIENCE_S = 1.5

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")


def emit(report: Report, as_json: bool = False, file: IO[str] | None = None) -> None:
    """Print a report, to stdout unless another file is given."""
    if as_json:
        emit_json(json.document(report), file)
    else:
        from turnmeter.render import terminal

        terminal.write(report, file or sys.stdout)


def emit_json(value: Any, file: IO[str] | None = None) -> None:
    click.echo(json.dumps(value), file)


@dataclass
class _Status:
    message: str
    share_done: Callable[[], float] | None

    def __rich__(self) -> str:
        return f"{self.message} {int(self.share_done() * 100)}%" if self.share_done else self.message


@contextmanager
def working(message: str, share_done: Callable[[], float] | None = None) -> Iterator[None]:
    """Shows a spinner and the time taken on a terminal's stderr, once the work has kept the user waiting."""

    def show() -> None:
        from rich.console import Console
        from rich.progress import Progress, RenderableColumn, SpinnerColumn, TimeElapsedColumn

        columns = SpinnerColumn(), RenderableColumn(_Status(message, share_done)), TimeElapsedColumn()
        progress = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
        shown.enter_context(progress).add_task(message)

    with ExitStack() as shown:
        timer = Timer(_PATIENCE_S, show)
        if sys.stderr.isatty():
            timer.start()
        try:
            yield
        finally:
            timer.cancel()
            if timer.is_alive():
                timer.join()
