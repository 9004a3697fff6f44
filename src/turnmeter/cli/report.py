from pathlib import Path

import click

from turnmeter import analysis
from turnmeter.analysis.dashboard import dashboard
from turnmeter.cli.options import clickhouse_option, filter_options
from turnmeter.cli.output import emit, json_option, working
from turnmeter.errors import TurnmeterError
from turnmeter.report import Dashboard
from turnmeter.store import Filter, Grouping, Store
from turnmeter.store.filter import GROUPS

_RECEIPTS = 12


@click.command(epilog=f"Topics: {', '.join(analysis.TOPICS)}.")
@click.argument(
    "topics", nargs=-1, metavar="[TOPIC]...", type=click.Choice(list(analysis.TOPICS), case_sensitive=False)
)
@filter_options
@clickhouse_option
@click.option("--by", multiple=True, metavar="GROUP", help=f"Group by {', '.join(GROUPS)} or label:KEY; may repeat.")
@click.option("--hide-names", "hidden", is_flag=True, help="Number the agents and teams, in place of their names.")
@json_option
@click.option(
    "--html",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    help="Write a page that opens offline; - is stdout.",
)
def command(
    topics: tuple[str, ...],
    filter: Filter,
    clickhouse: str | None,
    by: tuple[str, ...],
    hidden: bool,
    as_json: bool,
    html: Path | None,
) -> None:
    """Say what to fix, and show the figures behind it. With no topic, report on all."""
    if html and as_json:
        raise click.UsageError("Give --html or --json, not both.")
    with working("Reading"), Store.open(filter, Grouping(*by), clickhouse=clickhouse) as named:
        store = named.anonymous() if hidden else named
        if html:
            pages = dashboard(store, topics, _RECEIPTS)
        else:
            report = analysis.report(store, topics)
    if html:
        _write(pages, html)
    else:
        emit(report, as_json)


def _write(pages: Dashboard, path: Path) -> None:
    from turnmeter.render.html import document

    if str(path) == "-":
        click.echo(document(pages).encode(), nl=False)
        return
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(document(pages), encoding="utf-8")
    except OSError as error:
        raise TurnmeterError(f"Cannot write {path}: {error.strerror}.") from None
    click.echo(f"Wrote {path.absolute().as_uri()}", err=True)
