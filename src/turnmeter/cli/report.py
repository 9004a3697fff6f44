from pathlib import Path

import click

from turnmeter import analysis
from turnmeter.cli.options import filter_options
from turnmeter.cli.output import emit, json_option, working
from turnmeter.errors import TurnmeterError
from turnmeter.store import Filter, Grouping, Store

_RECEIPTS = 12


@click.command(epilog=f"Topics: {', '.join(analysis.TOPICS)}.")
@click.argument(
    "topics", nargs=-1, metavar="[TOPIC]...", type=click.Choice(list(analysis.TOPICS), case_sensitive=False)
)
@filter_options
@click.option("--by", default="turn", metavar="GROUP", help="Group by turn, run, day, hour, agent, model or label:KEY.")
@json_option
@click.option(
    "--html", "page", type=click.Path(dir_okay=False, path_type=Path), help="Write a page that opens offline."
)
def command(topics: tuple[str, ...], filter: Filter, by: str, as_json: bool, page: Path | None) -> None:
    """Say what to fix, and show the figures behind it. With no topic, report on all."""
    if page and as_json:
        raise click.UsageError("Give --html or --json, not both.")
    if page:
        _write_page(page, topics, filter, Grouping(by))
        return
    with working("Reading"), Store.open(filter, Grouping(by)) as store:
        report = analysis.report(store, topics)
    emit(report, as_json)


def _write_page(path: Path, topics: tuple[str, ...], filter: Filter, grouping: Grouping) -> None:
    from turnmeter.analysis.pictures import dashboard
    from turnmeter.render import html

    with working("Reading"), Store.open(filter, grouping) as store:
        text = html.document(dashboard(store, topics, _RECEIPTS))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise TurnmeterError(f"Cannot write {path}: {error.strerror}.") from None
    click.echo(f"Wrote {path.absolute().as_uri()}", err=True)
