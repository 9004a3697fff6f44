import click

from turnmeter.analysis import lists
from turnmeter.cli.listing import list_options
from turnmeter.cli.options import clickhouse_option, filter_options
from turnmeter.cli.output import emit, json_option, working
from turnmeter.store import Filter, Store


@click.command()
@list_options
@filter_options
@clickhouse_option
@json_option
def command(sort: str, limit: int | None, filter: Filter, clickhouse: str | None, as_json: bool) -> None:
    """List the turns, each with the id that `turnmeter show` takes."""
    with working("Reading"), Store.open(filter, clickhouse=clickhouse) as store:
        report = lists.turns(store, sort, limit)
    emit(report, as_json)
