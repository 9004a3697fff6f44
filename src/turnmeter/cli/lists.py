"""`turns` and `sessions` are one command, over different rows."""

from collections.abc import Callable

import click

from turnmeter.analysis.lists import SORTS
from turnmeter.cli.options import clickhouse_option, filter_options
from turnmeter.cli.output import emit, json_option, working
from turnmeter.report import Report
from turnmeter.store import Filter, Store

_SHOWN = 20


def list_command(listing: Callable[[Store, str, int | None], Report]) -> click.Command:
    @click.command(help=f"List the {listing.__name__}, each with the id that `turnmeter show` takes.")
    @click.option("--sort", type=click.Choice(list(SORTS)), default="start", help="Largest first.  [default: start]")
    @click.option("--limit", type=click.IntRange(1), metavar="N", help=f"[default: {_SHOWN}; with --json, all]")
    @filter_options
    @clickhouse_option
    @json_option
    def command(sort: str, limit: int | None, filter: Filter, clickhouse: str | None, as_json: bool) -> None:
        with working("Reading"), Store.open(filter, clickhouse=clickhouse) as store:
            report = listing(store, sort, limit or (None if as_json else _SHOWN))
        emit(report, as_json)

    return command
