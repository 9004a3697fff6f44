import click

from turnmeter import analysis
from turnmeter.cli.options import clickhouse_option, filter_options
from turnmeter.cli.output import emit, json_option, working
from turnmeter.store import Filter, Store


@click.command()
@click.argument("turn", required=False)
@filter_options
@clickhouse_option
@json_option
def command(turn: str | None, filter: Filter, clickhouse: str | None, as_json: bool) -> None:
    """Print one turn's receipt. TURN is its id, or the start of it; the default is the latest turn."""
    with working("Reading"), Store.open(filter, clickhouse=clickhouse) as store:
        receipt = analysis.receipt(store, turn)
    emit(receipt, as_json)
