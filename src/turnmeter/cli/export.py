import sys
from pathlib import Path

import click

from turnmeter.cli.options import clickhouse_option, filter_options
from turnmeter.cli.output import working
from turnmeter.report import counted
from turnmeter.store import Filter, export
from turnmeter.store.export_tables import FORMATS, TABLES

_ENDINGS = {
    ".otlp": "otlp",
    ".otlp.json": "otlp",
    ".otlp.jsonl": "otlp",
    ".parquet": "parquet",
    ".csv": "csv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
}


@click.command()
@click.argument("destination")
@click.option(
    "--format", type=click.Choice(["otlp", *FORMATS], case_sensitive=False), help="If the file's name does not say."
)
@click.option("--table", type=click.Choice(TABLES), help="The view for Parquet, CSV or JSON Lines.  [default: calls]")
@filter_options
@clickhouse_option
def command(destination: str, format: str | None, table: str | None, filter: Filter, clickhouse: str | None) -> None:
    """Write the data to an OTLP/HTTP endpoint or a file; - is stdout.

    \b
        turnmeter export http://localhost:4318 --run latest
        turnmeter export traces.otlp.jsonl
        turnmeter export calls.parquet --since 7d
        turnmeter export turns.csv --table turns
    """
    is_url = "://" in destination
    named = next((kind for ending, kind in _ENDINGS.items() if destination.lower().endswith(ending)), None)
    format = format or ("otlp" if is_url else named)
    if format is None:
        raise click.UsageError(f"Give a URL with its http://, a name that ends in {', '.join(_ENDINGS)}, or --format.")
    if is_url and format != "otlp":
        raise click.UsageError("Only OTLP can be sent to a URL.")
    if table and format == "otlp":
        raise click.UsageError("OTLP holds turns, calls and tool runs together, so it takes no --table.")
    table = table or "calls"
    with working("Exporting"):
        if is_url:
            count = export.to_endpoint(destination, filter, clickhouse)
        elif destination == "-":
            count = export.to_stream(sys.stdout.buffer, format, table, filter, clickhouse)
        else:
            count = export.to_file(Path(destination), format, table, filter, clickhouse)
    what = counted(count, "span") if format == "otlp" else f"{counted(count, 'row')} of {table}"
    click.echo(f"Exported {what}.", err=True)
