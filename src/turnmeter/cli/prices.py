from urllib.parse import urlsplit

import click

from turnmeter.billing import rules
from turnmeter.cli.output import emit, json_option
from turnmeter.errors import TurnmeterError
from turnmeter.events.calls import Call
from turnmeter.prices import updates
from turnmeter.prices.listing import Key, listing
from turnmeter.prices.rates import STANDARD_TIERS
from turnmeter.report import counted


@click.command()
@click.argument("words", nargs=-1, metavar="[MODEL]... | update [FILE | URL]")
@click.option("--host", help="The host that serves them, such as api.groq.com. Without it, the maker's price.")
@click.option("--tier", help="The service tier, such as flex, priority, batch or fast.")
@click.option("--region", help="Anthropic's inference_geo, such as us.")
@json_option
def command(words: tuple[str, ...], host: str | None, tier: str | None, region: str | None, as_json: bool) -> None:
    """Show the rates that models get, with their source and date. With no MODEL, those of the recorded calls.

    `turnmeter prices update` fetches the current data of genai-prices, or reads it from FILE or URL, and keeps it in
    the data directory. Nothing else goes online for prices.
    """
    if words[:1] == ("update",):
        if len(words) > 2 or host or tier or region or as_json:
            raise click.UsageError("`prices update` takes one file or URL, and no option.")
        models = updates.update(words[1] if words[1:] else None)
        click.echo(f"Saved the prices of {counted(models, 'model')} in {updates.saved_path()}")
    elif words:
        emit(listing((_host_name(host), word.strip(), tier and tier.lower(), region) for word in words), as_json)
    elif host or tier or region:
        raise click.UsageError("Name a model too.")
    else:
        emit(listing(_recorded()), as_json)


def _host_name(given: str | None) -> str | None:
    try:
        return given and urlsplit(given if "//" in given else f"//{given}").hostname
    except ValueError:
        raise TurnmeterError(f"{given!r} is not a host's name, such as api.groq.com.") from None


def _recorded() -> list[Key]:
    from turnmeter.store import Store

    with Store.open() as store:
        rows = store.query("SELECT DISTINCT model, host, api, service_tier, region FROM calls ORDER BY 1, 2, 3, 4, 5")
    calls = [Call(started_at=0, **row) for row in rows if row["model"]]
    tiers = [None if (tier := rules.tier(call)) in STANDARD_TIERS else tier for call in calls]
    return list(dict.fromkeys((c.host, c.model, tier, c.region) for c, tier in zip(calls, tiers, strict=True)))
