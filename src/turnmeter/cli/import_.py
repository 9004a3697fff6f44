from dataclasses import asdict
from io import BufferedReader

import click

from turnmeter.cli.output import emit, json_option, working
from turnmeter.errors import TurnmeterError
from turnmeter.report import Column, Report, Table
from turnmeter.store.imports import import_file

_COLUMNS = [Column("file", "file"), *(Column(key, key, "count") for key in ("found", "added", "damaged"))]


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...", type=click.File("rb"))
@json_option
def command(files: tuple[BufferedReader, ...], as_json: bool) -> None:
    """Read events out of logs; - is stdin. Importing an event twice stores it once.

    \b
        docker logs my-agent 2>&1 | turnmeter import -
    """
    with working("Importing"):
        rows = [{"file": str(file.name), **asdict(import_file(file))} for file in files]
    if not any(row["found"] for row in rows):
        damaged = sum(row["damaged"] for row in rows)
        raise TurnmeterError(
            f"No event could be read: {damaged:,} are damaged, or from a later release of turnmeter."
            if damaged
            else 'No events found. A log must be uncompressed UTF-8, with one event a line: {"turnmeter":1,...}.'
        )
    emit(Report(title="", tables=[Table("imported", "", _COLUMNS, rows)]), as_json)
