import shlex

import click

from turnmeter import segments
from turnmeter.budgets import Budget
from turnmeter.cli.limits import action_options, budget_options


@click.command()
@click.option(
    "--upstream", "urls", metavar="URL", multiple=True, required=True, help="A base URL. Each more takes the next port."
)
@click.option("--port", type=click.IntRange(0, 65535), default=8787, metavar="N", help="8787, or 0 for any free port.")
@click.option("--host", default="127.0.0.1", metavar="ADDRESS", help="Where to listen, if not on loopback.")
@budget_options
@action_options
def command(urls: tuple[str, ...], port: int, host: str, budget: Budget | None) -> None:
    """Record the model calls of any program whose base URL points here."""
    from turnmeter.proxy import server
    from turnmeter.proxy.upstreams import LOOPBACK, Upstream

    upstreams = [Upstream.without_secrets(url) for url in urls]
    listeners = {server.listen(host, port and port + n): upstream for n, upstream in enumerate(upstreams)}

    def announce() -> None:
        for listener, upstream in listeners.items():
            address, number = listener.getsockname()[:2]
            target = upstream.origin + upstream.path
            click.echo(f"turnmeter: port {number} forwards to {target}. Set the variable that its SDK reads:", err=True)
            for setting in upstream.settings(LOOPBACK if address == "0.0.0.0" else address, number):
                click.echo(f"  export {shlex.quote(setting)}", err=True)
        click.echo(f"Recording to {segments.data_directory()}. Read it at any time: turnmeter report", err=True)

    server.serve(listeners, budget, announce)
