"""How every command prints its result."""

import sys
from typing import IO

import click

from turnmeter.report import Report

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")


def emit(report: Report, as_json: bool = False, file: IO[str] | None = None) -> None:
    """Print a report, to stdout unless another file is given."""
    if as_json:
        from turnmeter.render import json

        click.echo(json.dumps(json.document(report)), file)
    else:
        from turnmeter.render import terminal

        terminal.write(report, file or sys.stdout)
