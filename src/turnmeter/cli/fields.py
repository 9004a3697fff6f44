import click

from turnmeter.analysis.fields import fields
from turnmeter.cli.output import emit, json_option


@click.command()
@json_option
def command(as_json: bool) -> None:
    """List every recorded field and the question it answers."""
    emit(fields(), as_json)
