from functools import partial
from typing import Any

import click

from turnmeter.analysis.whatif import whatif
from turnmeter.cli.options import clickhouse_option, filter_options
from turnmeter.cli.output import emit, json_option, working
from turnmeter.simulator import Change
from turnmeter.store import Filter, Store


def _caps(ctx: click.Context, param: click.Parameter, pairs: tuple[str, ...]) -> tuple[tuple[str, int], ...]:
    parts = [pair.rpartition("=") for pair in pairs]
    for pair, (tool, _, chars) in zip(pairs, parts, strict=True):
        if not (tool and chars.isdecimal()):
            raise click.BadParameter(f"{pair!r} is not TOOL=CHARS, such as search=2000.")
    return tuple((tool, int(chars)) for tool, _, chars in parts)


@click.command()
@click.option("--fix", "fixes", metavar="RULE", multiple=True, help="Apply a finding's fix, such as unused_tools.")
@click.option("--model", "to_model", metavar="NAME", help="Send every call to this model.")
@click.option("--cache", type=click.Choice(["on", "off"]), help="With prompt caching, or without.")
@click.option(
    "--cap-result", "caps", metavar="TOOL=CHARS", multiple=True, callback=_caps, help="Cut results; TOOL may hold *."
)
@click.option("--drop-tool", "dropped", metavar="NAME", multiple=True, help="Do not declare it; NAME may hold *.")
@click.option("--keep-turns", type=click.IntRange(0), metavar="N", help="Send only the last N earlier turns.")
@click.option("--compact-at", type=click.IntRange(1), metavar="TOKENS", help="Summarise when the context passes this.")
@partial(filter_options, without="model")
@clickhouse_option
@json_option
def command(filter: Filter, clickhouse: str | None, as_json: bool, **options: Any) -> None:
    """Bill the recorded traffic again under a change. Options may be repeated and combined.

    \b
        turnmeter whatif --fix system_changed --fix unused_tools
        turnmeter whatif --cap-result 'search_*=2000' --model claude-haiku-4-5
    """
    change = change_of(options)
    if change == Change():
        raise click.UsageError("Name a change, such as --cache off. `turnmeter report cost` suggests some.")
    with working("Replaying"), Store.open(filter, clickhouse=clickhouse) as store:
        report = whatif(store, change)
    emit(report, as_json)


def change_of(options: dict[str, Any]) -> Change:
    return Change(
        fixes=frozenset(options["fixes"]),
        model=options["to_model"],
        cache=None if options["cache"] is None else options["cache"] == "on",
        **{name: options[name] for name in ("caps", "dropped", "keep_turns", "compact_at")},
    )
