import logging
import os
from typing import Any

import click
import msgspec

from turnmeter.analysis.summary import Summary
from turnmeter.analysis.topics import hop
from turnmeter.analysis.topics.hop.probes import named_probes
from turnmeter.cli.output import emit, json_option, working
from turnmeter.errors import TurnmeterError
from turnmeter.hooks.libraries.mcp.probe import probe
from turnmeter.report import Report
from turnmeter.store import Filter, Store


@click.command()
@click.argument("url")
@click.argument("tools", nargs=-1, metavar="[TOOL]...")
@click.option("-n", "--count", default=20, show_default=True, type=click.IntRange(1, 100_000), help="Calls per tool.")
@click.option("--arguments", default="{}", metavar="JSON", help="The arguments of each call, as an object.")
@click.option("--token-env", metavar="NAME", help="The environment variable that holds a bearer token.")
@click.option("-H", "--header", "headers", multiple=True, metavar="'NAME: VALUE'", help="A header; may repeat.")
@json_option
def command(
    url: str,
    tools: tuple[str, ...],
    count: int,
    arguments: str,
    token_env: str | None,
    headers: tuple[str, ...],
    as_json: bool,
) -> None:
    """Call a tool that does no I/O on the MCP server at URL, to measure the hop to it.

    Only the tools that you name are called: here, or else as `probes` in the hop section of the settings.

    \b
        turnmeter probe https://tools.example.com/mcp ping --token-env TOOLS_TOKEN
    """
    if not url.lower().startswith(("http://", "https://")):
        raise TurnmeterError("URL comes first, and must start with http:// or https://.")
    if not (tools := tools or named_probes()):
        raise TurnmeterError('Name a tool that does no I/O after the URL, or set probes = ["NAME"] under [hop].')
    logging.getLogger("mcp").addHandler(logging.NullHandler())  # its tracebacks would bury our one error
    with working("Probing"):
        run_id = probe(url, tools, _arguments(arguments), _headers(headers, token_env), count)
        with Store.open(Filter(run=run_id)) as store:
            tables = [table for table in hop.tables(Summary(store)) if table.rows]
    report = Report(title=f"probe   run {run_id}", tables=tables)
    emit(report, as_json)


def _arguments(text: str) -> dict[str, Any]:
    try:
        return msgspec.json.decode(text, type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise TurnmeterError("""--arguments must be a JSON object, such as '{"id": 1}'.""") from None


def _headers(lines: tuple[str, ...], token_env: str | None) -> dict[str, str]:
    if not all(":" in line for line in lines):
        raise TurnmeterError("A --header must be written 'NAME: VALUE'.")
    headers = {name.strip(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
    if token_env is not None:
        if not (token := os.environ.get(token_env, "").strip()):
            raise TurnmeterError("--token-env takes the name of an environment variable, and that one is not set.")
        headers["Authorization"] = f"Bearer {token}"
    return headers
