from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from io import BufferedReader
from pathlib import Path
from typing import Any, cast

import click

from turnmeter.cli.output import emit, json_option, working
from turnmeter.errors import TurnmeterError
from turnmeter.importers.reading import Reading
from turnmeter.report import Column, Report, Table
from turnmeter.segments import data_directory
from turnmeter.store.imports import Imported, elevenlabs, import_events, import_file
from turnmeter.store.imports.directories import import_directory

_COLUMNS = [Column("file", "file"), *(Column(key, key, "count") for key in ("found", "added", "damaged"))]
_LOG_COLUMNS = [
    Column("file", "source"),
    Column("program", "program"),
    Column("logs", "logs", "count"),
    Column("read", "new or changed", "count"),
    Column("calls", "calls added", "count"),
    Column("damaged", "broken lines", "count"),
]
_AGENT = "elevenlabs:"

_Row = dict[str, Any]


@click.command()
@click.argument("sources", nargs=-1, required=True, metavar="FILE...")
@click.option("--project", is_flag=True, help="Keep the name of each project in agents' logs, as the label project.")
@json_option
def command(sources: tuple[str, ...], project: bool, as_json: bool) -> None:
    """Read agents' own logs, our own, traces, delivery logs, ElevenLabs conversations or another data directory.

    A folder may be Claude Code's, Codex's or Gemini CLI's, or hold mini-swe-agent's trajectories. Other files may be
    gzipped, and - is stdin. Importing twice stores once.

    \b
        turnmeter import ~/.claude
        docker logs my-agent 2>&1 | turnmeter import -
        turnmeter import conversations/*.json
        turnmeter import elevenlabs:AGENT_ID
    """
    logs: list[_Row] = []
    others: list[_Row] = []
    for source in sources:
        with _naming(source):
            if row := _import_logs(source, project):
                logs.append(row)
            else:
                with working("Importing"):
                    others.append({"file": source, **asdict(_import(source))})
    if not (logs or any(row["found"] for row in others)):
        damaged = sum(row["damaged"] for row in others)
        raise TurnmeterError(
            f"No event could be read: {damaged:,} are damaged, or from a later release of turnmeter."
            if damaged
            else "No finished conversation holds a model call."
            if all(source.startswith(_AGENT) for source in sources)
            else 'No events found. Expected a UTF-8 log with lines of {"turnmeter":1,...}, OTLP traces, ElevenLabs'
            " conversations, or a delivery log, in CSV or JSON, with the columns message_id, sender and recipient."
        )
    tables = [Table("imported", "", _COLUMNS, others), Table("agent_logs", "", _LOG_COLUMNS, logs)]
    emit(Report(title="", tables=[table for table in tables if table.rows]), as_json)


@contextmanager
def _naming(source: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TurnmeterError(f"{error.filename or source}: {error.strerror}") from None
    except TurnmeterError as error:
        raise TurnmeterError(f"{source}: {error}") from None


def _import_logs(source: str, with_project: bool) -> _Row | None:
    """None if the source holds no agent's log."""
    if source == "-" or source.startswith(_AGENT):
        return None
    reading = Reading(Path(source), data_directory(), with_project)
    if not reading.logs:
        return None
    with working("Importing", lambda: reading.bytes_read / max(reading.total_bytes, 1)):
        damaged = import_events(reading.events()).damaged
    reading.finish()
    counts = {"logs": reading.logs.total(), "read": reading.logs_read, "calls": reading.new_calls, "damaged": damaged}
    return {"file": source, "program": ", ".join(sorted(reading.logs)), **counts}


def _import(source: str) -> Imported:
    if source.startswith(_AGENT):
        from turnmeter.catalog.elevenlabs.client import ElevenLabs

        with closing(ElevenLabs()) as api:
            return import_events(elevenlabs.agent_events(api, source.removeprefix(_AGENT).strip()))
    if source != "-" and Path(source).is_dir():
        return import_directory(Path(source))
    with click.open_file(source, "rb") as file:
        return import_file(cast(BufferedReader, file))
