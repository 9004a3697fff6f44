import os
import socket
from typing import Any

import click

from turnmeter.cli import whatif
from turnmeter.cli.options import clickhouse_option
from turnmeter.cli.report import command as report
from turnmeter.errors import TurnmeterError
from turnmeter.render.html.addresses import Query
from turnmeter.segments import data_directory
from turnmeter.server import access, app
from turnmeter.server.pages import Parsers
from turnmeter.simulator import Change
from turnmeter.store import Filter, Grouping
from turnmeter.store.snapshot import place_name


@click.command(epilog=f"Any address but loopback needs a token in ${access.TOKEN_VARIABLE}.")
@click.option("--port", type=click.IntRange(0, 65535), default=4318, show_default=True, help="0 takes any free port.")
@click.option("--host", default="127.0.0.1", show_default=True, metavar="ADDRESS", help="The address to listen on.")
@click.option("--allow-host", "hosts", metavar="NAME", multiple=True, help="Also answer to this name; may repeat.")
@clickhouse_option
def command(port: int, host: str, hosts: tuple[str, ...], clickhouse: str | None) -> None:
    """Show the dashboard, receive OTLP at /v1/traces and serve Prometheus metrics at /metrics."""
    token = os.environ.get(access.TOKEN_VARIABLE, "").strip() or None
    place = place_name(data_directory(), clickhouse)
    with access.listen(host, port, token) as listener:
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        lines = f"Dashboard  {url}/", f"Metrics    {url}/metrics", f"OTLP       {url}/v1/traces"
        click.echo("\n".join([*lines, f"Data       {place}"]), err=True)
        names = [host, *hosts, *([socket.gethostname()] if token else [])]
        app.serve(listener, data_directory(), PARSERS, token, names, clickhouse)


def _selection(query: Query) -> tuple[Filter, Grouping]:
    options = _options(report, query)
    filter = Filter(**{name: options[name] for name in ("run", "since", "until", "agent", "model", "labels")})
    return filter, Grouping(*options["by"])


def _change(query: Query) -> Change:
    return whatif.change_of(_options(whatif.command, query))


def _options(command: click.Command, query: Query) -> dict[str, Any]:
    try:
        return command.make_context(None, [f"--{key}={value}" for key, value in query]).params
    except click.UsageError as error:
        raise TurnmeterError(error.format_message().replace("'--", "'")) from None


PARSERS = Parsers(_selection, _change)
