"""Options that reading commands share."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click
import msgspec

from turnmeter import settings
from turnmeter.errors import TurnmeterError
from turnmeter.store import Filter
from turnmeter.store.filter import parse_moment

CLICKHOUSE_VARIABLE = "TURNMETER_CLICKHOUSE"


class Moment(click.ParamType):  # type: ignore[type-arg]  # generic only in the newest click
    """A date, a time, `now` or an age such as 2h, as seconds since the Unix epoch."""

    name = "time"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        try:
            return parse_moment(str(value))
        except TurnmeterError as error:
            self.fail(str(error))


def _labels(ctx: click.Context, param: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    labels: dict[str, str] = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals:
            raise click.BadParameter(f"{pair!r} is not KEY=VALUE.")
        if labels.setdefault(key, value) != value:
            raise click.BadParameter(f"{key!r} is given twice, and a turn has one value for it.")
    return labels


_FILTERS = {
    "run": click.option("--run", metavar="ID", help="Only this run, or 'latest'."),
    "since": click.option("--since", type=Moment(), help="From this date or time (UTC), or age such as 2h."),
    "until": click.option("--until", type=Moment(), help="Before this date, time or age."),
    "agent": click.option("--agent", metavar="NAME", help="Only this agent, or (none). In any name, * is any text."),
    "model": click.option("--model", metavar="NAME", help="Only this model."),
    "labels": click.option(
        "--label", "labels", metavar="KEY=VALUE", multiple=True, callback=_labels, help="Only this label; may repeat."
    ),
}


def filter_options(command: Callable[..., None], without: str | None = None) -> Callable[..., None]:
    """Adds the filter options, and passes them to the command as one `filter`."""
    options = {name: option for name, option in _FILTERS.items() if name != without}

    @wraps(command)
    def with_filter(**arguments: Any) -> None:
        filter = Filter(**{name: arguments.pop(name) for name in options})
        command(filter=filter, **arguments)

    decorated: Callable[..., None] = with_filter
    for option in reversed(options.values()):
        decorated = option(decorated)
    return decorated


class _ClickHouseSettings(msgspec.Struct, forbid_unknown_fields=True):
    url: str | None = None


def clickhouse_url(ctx: click.Context, param: click.Parameter, given: str | None) -> str | None:
    url = settings.section("clickhouse", _ClickHouseSettings, _ClickHouseSettings()).url if given is None else given
    return None if not url or url.lower() == "off" else url


clickhouse_option = click.option(
    "--clickhouse",
    metavar="URL",
    envvar=CLICKHOUSE_VARIABLE,
    callback=clickhouse_url,
    help="Read what was shipped there; 'off' reads the local data.",
)
