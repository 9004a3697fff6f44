from contextlib import closing
from dataclasses import asdict
from io import BufferedReader
from pathlib import Path
from typing import cast

import click

from turnmeter.cli.output import emit, json_option, working
from turnmeter.errors import TurnmeterError
from turnmeter.report import Column, Report, Table
from turnmeter.store.imports import Imported, elevenlabs, import_events, import_file
from turnmeter.store.imports.directories import import_directory

_COLUMNS = [Column("file", "file"), *(Column(key, key, "count") for key in ("found", "added", "damaged"))]
_AGENT = "elevenlabs:"


@click.command()
@click.argument("sources", nargs=-1, required=True, metavar="FILE...")
@json_option
def command(sources: tuple[str, ...], as_json: bool) -> None:
    """Read logs, traces, delivery logs, ElevenLabs conversations or another data directory.

    Files may be gzipped, and - is stdin. Importing twice stores once.

    \b
        docker logs my-agent 2>&1 | turnmeter import -
        turnmeter import conversations/*.json
        turnmeter import elevenlabs:AGENT_ID
    """
    with working("Importing"):
        rows = [{"file": source, **asdict(_import(source))} for source in sources]
    if not any(row["found"] for row in rows):
        damaged = sum(row["damaged"] for row in rows)
        raise TurnmeterError(
            f"No event could be read: {damaged:,} are damaged, or from a later release of turnmeter."
            if damaged
            else "No finished conversation holds a model call."
            if all(source.startswith(_AGENT) for source in sources)
            else 'No events found. Expected a UTF-8 log with lines of {"turnmeter":1,...}, OTLP traces, ElevenLabs'
            " conversations, or a delivery log, in CSV or JSON, with the columns message_id, sender and recipient."
        )
    emit(Report(title="", tables=[Table("imported", "", _COLUMNS, rows)]), as_json)


def _import(source: str) -> Imported:
    if source.startswith(_AGENT):
        from turnmeter.catalog.elevenlabs.client import ElevenLabs

        with closing(ElevenLabs()) as api:
            return import_events(elevenlabs.agent_events(api, source.removeprefix(_AGENT).strip()))
    try:
        if source != "-" and Path(source).is_dir():
            return import_directory(Path(source))
        with click.open_file(source, "rb") as file:
            return import_file(cast(BufferedReader, file))
    except OSError as error:
        raise TurnmeterError(f"{source}: {error.strerror}") from None
    except TurnmeterError as error:
        raise TurnmeterError(f"{source}: {error}") from None
