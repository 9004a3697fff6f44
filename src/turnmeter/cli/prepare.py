import click

from turnmeter import lending


@click.command()
@click.argument("python", default="python")
def command(python: str) -> None:
    """Let `run` record programs on the version of Python that PYTHON is: a command, a path or a virtual environment.

    It downloads msgspec and xxhash for that version, with uv or pip, and keeps them beside turnmeter. PYTHON's own
    environment is not changed. Once is enough for each version.
    """
    click.echo(f"Programs on Python {lending.prepare(python)} can now be recorded.", err=True)
