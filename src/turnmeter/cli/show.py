import click

from turnmeter import analysis
from turnmeter.cli.options import clickhouse_option, filter_options
from turnmeter.cli.output import emit, json_option, working
from turnmeter.store import Filter, Store


@click.command()
@click.argument("id", required=False)
@filter_options
@clickhouse_option
@json_option
def command(id: str | None, filter: Filter, clickhouse: str | None, as_json: bool) -> None:
    """Print the receipt of a turn or a session. The start of its ID will do; the default is the latest turn."""
    with working("Reading"), Store.open(filter, clickhouse=clickhouse) as store:
        receipt = analysis.receipt(store, id)
    emit(receipt, as_json)
