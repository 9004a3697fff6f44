import sys

import click

from turnmeter.analysis.comparison import compare, is_worse
from turnmeter.cli.options import clickhouse_option, filter_options
from turnmeter.cli.output import emit, json_option, working
from turnmeter.render import markdown
from turnmeter.store import Filter, Store


@click.command()
@click.argument("before", default="previous")
@click.argument("after", default="latest")
@filter_options
@clickhouse_option
@json_option
@click.option("--markdown", "as_markdown", is_flag=True, help="Print Markdown, for a pull request.")
@click.option(
    "--fail-if-worse", is_flag=True, help="Exit 1 if a figure really rose, or 2 if one could not be compared."
)
def command(
    before: str,
    after: str,
    filter: Filter,
    clickhouse: str | None,
    as_json: bool,
    as_markdown: bool,
    fail_if_worse: bool,
) -> None:
    """Compare calls, tokens, cost and time per turn, and say why the bill changed.

    Each side is a run's id, latest, previous, KEY=VALUE, a day (2026-03-01) or a range (2026-03-01..2026-03-08).
    """
    with working("Reading"), Store.open(filter, clickhouse=clickhouse) as store:
        report = compare(store, before, after)
    if as_markdown:
        click.echo(markdown.dumps(report))
    else:
        emit(report, as_json)
    if fail_if_worse:
        sys.exit({False: 0, True: 1, None: 2}[is_worse(report)])
