"""`turnmeter catalog`. Each command imports what it needs when it runs, so that none pays for the others."""

import os
import re
import sys
from contextlib import closing, suppress
from math import isfinite
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from turnmeter.catalog.export import SHAPES
from turnmeter.catalog.outcome import Outcome
from turnmeter.catalog.settings import Guarded, Settings, read_settings
from turnmeter.catalog.sources.load import is_path, load
from turnmeter.cli.output import emit, emit_json, json_option, working

_source = click.argument("source", required=False)
_profile = click.option("--profile", metavar="NAME", help="Only the tools of one device or agent.")
_model = click.option(
    "--model", metavar="NAME", help="The model that reads the catalog.  [default: from the settings, or gpt-4o]"
)
_all = click.option("--all", "everything", is_flag=True, help="List everything, however long.")
_accept = click.option("--accept", metavar="REASON", help="Record today's breaking changes as meant.")


def _settings(**given: Any) -> Settings:
    return replace(read_settings(), **{name: value for name, value in given.items() if value is not None})


def _finish(outcome: Outcome, as_json: bool) -> None:
    if as_json:
        emit_json({**outcome.figures, "findings": outcome.report.findings, "notes": outcome.report.notes})
    else:
        emit(outcome.report)
    if os.environ.get("GITHUB_ACTIONS") == "true":
        from turnmeter.catalog.annotations import annotation

        for problem in outcome.problems:
            click.echo(annotation(problem), err=as_json)
    if outcome.failed:
        sys.exit(1)


@click.group("catalog")
def command() -> None:
    """Keep a tool catalog in git, weigh it and guard it.

    \b
    A SOURCE is any of these, or else `source` in the settings:
      PATH                 a folder, or a JSON or YAML file in any provider's shape
      git:REVISION[:PATH]  the same, as it was at a revision
      stdio:COMMAND        an MCP server to start
      https://HOST/PATH    an MCP server over HTTP
      elevenlabs:AGENT_ID  a live ElevenLabs agent
      run:COMMAND          the tools that a Python program sends
    """


@command.command()
@click.argument("source")
@click.option(
    "--into", required=True, metavar="DIR", type=click.Path(path_type=Path), help="The folder to keep in git."
)
@_profile
@json_option
def pull(source: str, into: Path, profile: str | None, as_json: bool) -> None:
    """Write one file per tool, without secrets."""
    from turnmeter.catalog.pull import pull

    with working("Pulling"):
        report = pull(load(source, _settings(), profile), into)
    emit(report, as_json)


@command.command()
@_source
@click.option("--shape", required=True, type=click.Choice(SHAPES, case_sensitive=False), help="Whose shape to write.")
@_profile
@click.option("--with-secrets", is_flag=True, help="Fill in placeholders from the environment.")
def export(source: str | None, shape: str, profile: str | None, with_secrets: bool) -> None:
    """Print the tools in a provider's shape."""
    from turnmeter.catalog.export import exported

    with working("Reading"):
        text, caveats = exported(load(source, _settings(), profile).tools, shape, with_secrets)
    click.echo(text.encode())
    for caveat in caveats:
        click.echo(caveat, err=True)


@command.command()
@_source
@_model
@_profile
@click.option("--prompt", type=click.Path(resolve_path=True), help="The system prompt, to find text that repeats it.")
@click.option("--exact", is_flag=True, help="Send the tools to the provider's count endpoint.")
@_all
@json_option
def weigh(source: str | None, profile: str | None, exact: bool, everything: bool, as_json: bool, **given: Any) -> None:
    """Count a catalog's tokens and list what could go."""
    from turnmeter.catalog.weigh import weigh

    settings = _settings(**given)
    top = None if everything or as_json else 15
    with working("Weighing"):
        outcome = weigh(load(source, settings, profile), settings, exact=exact, top=top)
    _finish(outcome, as_json)


@command.command()
@click.argument("old")
@click.argument("new", required=False)
@_model
@_profile
@_accept
@_all
@json_option
def diff(old: str, new: str | None, model: str | None, profile: str | None, as_json: bool, **options: Any) -> None:
    """Compare two catalogs. Exits 1 if the model has lost something."""
    from turnmeter.catalog.diff import diff

    settings = _settings(model=model)
    if new and is_path(new) and not settings.source and re.fullmatch("git:[^:]+", old):
        old = f"{old}:{new}"
    with working("Comparing"):
        before, after = (load(source, settings, profile, in_diff=True) for source in (old, new))
        outcome = diff(before, after, settings, **options)
    _finish(outcome, as_json)


@command.command()
@_source
@click.option("--handlers", metavar="FROM", help="A file of names, python:MODULE:OBJECT or command:COMMAND.")
@click.option("--live", metavar="SOURCE", help="The live source, to find drift.")
@click.option("--baseline", metavar="REVISION", help="The git revision whose contract must hold; '' for none.")
@click.option("--goal", metavar="TOKENS", type=click.IntRange(1), help="A weight to aim for. It never fails.")
@click.option("--ratchet", is_flag=True, help="Set or lower the ceiling to just above today's weight.")
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
@_model
@_profile
@_accept
@json_option
def check(source: str | None, profile: str | None, as_json: bool, **options: Any) -> None:
    """Run every gate, for CI. Exits 1 if one fails."""
    from turnmeter.catalog.check import Check

    settings = _settings(model=options["model"], baseline=options["baseline"])
    given = Guarded(handlers=options["handlers"], live=options["live"], goal=options["goal"])
    with working("Checking"):
        gates = Check(source, settings, lower=options["ratchet"], accept=options["accept"])
        outcome = gates.run(profile, given, options["strict"])
    _finish(outcome, as_json)


def _sizes(text: str) -> list[int]:
    sizes = text.replace(",", " ").split()
    if not all(size.isdecimal() and 1 <= int(size) <= 2000 for size in sizes):
        raise ValueError("each size is a number of tools, from 1 to 2000")
    return list(map(int, sizes))


def _point(text: str) -> tuple[float, float]:
    with suppress(ValueError):
        tokens, ms = map(float, text.split(":"))
        if isfinite(tokens) and isfinite(ms):
            return tokens, ms
    raise ValueError("a point is TOKENS:MS, such as 6860:145")


@command.command()
@_source
@click.option("--model", required=True, metavar="NAME", help="The model to time. Its slope is saved under this name.")
@_profile
@click.option("--url", help="The base URL, as the provider's SDK takes it.  [default: the provider's]")
@click.option("--api", type=click.Choice(["openai", "anthropic"]), help="[default: anthropic for Claude]")
@click.option("--key-env", metavar="VARIABLE", help="The variable that holds the key for --url.")
@click.option("--sizes", type=_sizes, metavar="N,N,...", help="Numbers of tools.  [default: 1 and each quarter]")
@click.option("--rounds", type=click.IntRange(1, 200), default=7, show_default=True, help="Timings of each size.")
@click.option("--extra", metavar="JSON", default="{}", help="Fields to add to each request; null removes one.")
@click.option("--point", "points", type=_point, multiple=True, metavar="TOKENS:MS", help="Fit your own measurements.")
@click.option("--dry-run", is_flag=True, help="Show the expected spend and stop.")
@click.option("--yes", is_flag=True, help="Do not ask before spending.")
@json_option
def bench(source: str | None, model: str, profile: str | None, as_json: bool, **options: Any) -> None:
    """Measure first-token time against catalog size."""
    from rich.console import Console
    from rich.progress import Progress

    from turnmeter.catalog.bench.endpoint import connect
    from turnmeter.catalog.bench.plan import plan
    from turnmeter.catalog.bench.run import bench, from_points

    settings = _settings(model=model)
    if options["points"]:
        _finish(from_points(options["points"], settings.model), as_json)
        return
    planned = plan(load(source, settings, profile).tools, settings.model, options["sizes"], options["rounds"])
    click.echo(planned.spend(options["url"]), err=True)
    if options["dry_run"]:
        return
    endpoint = connect(settings.model, options["api"], options["url"], options["key_env"], options["extra"])
    if sys.stdin.isatty() and not options["yes"]:
        click.confirm(f"Send them to {endpoint.api.host}?", abort=True, err=True)
    progress = Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty())
    with closing(endpoint.api), progress:
        task = progress.add_task("Timing", total=len(planned.requests))
        outcome = bench(planned, endpoint, lambda: progress.advance(task))
    _finish(outcome, as_json)
