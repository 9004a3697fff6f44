import click

from turnmeter.analysis.topics.team.replay import Keep, Policy, replay
from turnmeter.cli.options import clickhouse_option, filter_options
from turnmeter.cli.output import emit, json_option, working
from turnmeter.store import Filter, Store


def _caps(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> dict[str, int]:
    size = click.IntRange(0, 10**9)
    return {name: size(cap, param, ctx) for name, _, cap in (value.rpartition("=") for value in values)}


@click.command()
@click.option(
    "--cap",
    "caps",
    metavar="[AGENT=]N",
    multiple=True,
    callback=_caps,
    help="Show at most N deliveries a turn, to all or to one agent; may repeat.",
)
@click.option(
    "--keep",
    type=click.Choice(["newest", "oldest"]),
    help="Which ones a cap keeps. By default, as the record suggests.",
)
@click.option("--requests-first", is_flag=True, help="Show blocking requests before notices.")
@click.option("--cut", "cuts", nargs=2, metavar="FROM TO", multiple=True, help="Cut an edge; * is anyone; may repeat.")
@click.option("--hide-names", "hidden", is_flag=True, help="Number the agents and teams, to share only the shape.")
@filter_options
@clickhouse_option
@json_option
def command(
    caps: dict[str, int],
    keep: Keep | None,
    requests_first: bool,
    cuts: tuple[tuple[str, str], ...],
    hidden: bool,
    filter: Filter,
    clickhouse: str | None,
    as_json: bool,
) -> None:
    """Replay a team's messages under another cap or routing, and rank the edges to try cutting first.

    \b
        turnmeter replay --cap 10 --requests-first
        turnmeter replay --cut planner tester
    """
    cap = caps.pop("", None)
    policy = Policy(cap=cap, caps=caps, keep=keep, requests_first=requests_first, cuts=cuts)
    with working("Replaying"), Store.open(filter, clickhouse=clickhouse) as store:
        report = replay(store.anonymous() if hidden else store, policy)
    emit(report, as_json)
