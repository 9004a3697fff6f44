from contextlib import suppress

import click

from turnmeter.cli.options import CLICKHOUSE_VARIABLE, clickhouse_url
from turnmeter.cli.output import working
from turnmeter.report import counted
from turnmeter.segments import data_directory


@click.command()
@click.argument("url", required=False, envvar=CLICKHOUSE_VARIABLE, callback=clickhouse_url)
@click.option("--follow", is_flag=True, help="Keep sending, and wait out any outage.")
@click.option(
    "--every",
    "every_s",
    type=click.FloatRange(0.01, 86_400),
    default=5,
    metavar="SECONDS",
    help="The pause between rounds of --follow.  [default: 5]",
)
def command(url: str | None, follow: bool, every_s: float) -> None:
    """Send the data to ClickHouse. It may be stopped at any point and run again: no event counts twice.

    \b
        turnmeter ship https://user:password@clickhouse.example.com:8443/turnmeter --follow
    """
    if url is None:
        raise click.UsageError(f"Give a URL, or set ${CLICKHOUSE_VARIABLE} or url in the clickhouse settings.")
    from turnmeter.store.clickhouse import shipping
    from turnmeter.store.clickhouse.address import Address

    address, root = Address.parse(url), data_directory()
    if not follow:
        with working("Shipping"):
            sent = shipping.ship(address, root)
        click.echo(f"Sent {counted(sent, 'event')} to {address.name}, which now has all of {root}.", err=True)
        return
    click.echo(f"Shipping {root} to {address.name}.", err=True)
    with suppress(KeyboardInterrupt):
        for outcome in shipping.follow(address, root, every_s):
            if outcome:
                said = (
                    f"Sent {counted(outcome, 'event')}." if isinstance(outcome, int) else f"Will try again. {outcome}"
                )
                click.echo(said, err=True)
