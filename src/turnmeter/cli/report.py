import click

from turnmeter import analysis
from turnmeter.cli.options import filter_options
from turnmeter.cli.output import emit, json_option, working
from turnmeter.store import Filter, Grouping, Store


@click.command(epilog=f"Topics: {', '.join(analysis.TOPICS)}.")
@click.argument(
    "topics", nargs=-1, metavar="[TOPIC]...", type=click.Choice(list(analysis.TOPICS), case_sensitive=False)
)
@filter_options
@click.option("--by", default="turn", metavar="GROUP", help="Group by turn, run, day, hour, agent, model or label:KEY.")
@json_option
def command(topics: tuple[str, ...], filter: Filter, by: str, as_json: bool) -> None:
    """Say what to fix, and show the figures behind it. With no topic, report on all."""
    with working("Reading"), Store.open(filter, Grouping(by)) as store:
        report = analysis.report(store, topics)
    emit(report, as_json)
