import re
from dataclasses import asdict
from datetime import UTC, datetime

import click

from turnmeter.cli.options import Moment
from turnmeter.cli.output import emit_json, json_option, working
from turnmeter.report import counted
from turnmeter.store.pruning import Pruned, prune

_PREFIXES = ["", "k", "m", "g", "t"]


def _bytes(ctx: click.Context, param: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    # A bare number is refused: someone who meant megabytes would lose everything.
    size = re.fullmatch(r"(\d{1,15}(?:\.\d{1,2})?) ?(?:([kmgt])(i?)b?|b)", text.strip().lower())
    if not size:
        raise click.BadParameter(f"{text!r} is not a size with its unit, such as 500MB or 1.5GiB.")
    return int(float(size[1]) * (1024 if size[3] else 1000) ** _PREFIXES.index(size[2] or ""))


def _moment(ctx: click.Context, param: click.Parameter, text: str | None) -> float | None:
    # Someone who meant months would lose everything.
    if text and re.fullmatch(r"[\d.]+ ?m", text.strip().lower()):
        raise click.BadParameter(
            f"{text!r} could be minutes or months. Give it in days, hours or seconds: 90d, 2h, 60s."
        )
    return None if text is None else Moment().convert(text, param, ctx)


@click.command()
@click.option(
    "--older-than",
    metavar="TIME",
    callback=_moment,
    help="Delete what is older than this age (30d), date or time (UTC).",
)
@click.option("--max-size", metavar="SIZE", callback=_bytes, help="Delete the oldest until the rest fits, as in 500MB.")
@click.option("--dry-run", is_flag=True, help="Say what would be deleted, and delete nothing.")
@json_option
def command(older_than: float | None, max_size: int | None, dry_run: bool, as_json: bool) -> None:
    """Delete old data, a whole turn at a time. It is safe while programs record.

    \b
        turnmeter prune --older-than 30d --dry-run
        turnmeter prune --max-size 500MB
    """
    if older_than is None and max_size is None:
        raise click.UsageError("Say what to delete, with --older-than or --max-size.")
    with working("Pruning"):
        pruned = prune(older_than, max_size, dry_run=dry_run)
    if as_json:
        emit_json({"dry_run": dry_run, **asdict(pruned)})
        return
    click.echo(_outcome(pruned, dry_run))
    if pruned.segment_bytes:
        click.echo(f"Another {_size(pruned.segment_bytes)} is in segments that are not yet packed, and stays.")


def _outcome(pruned: Pruned, dry_run: bool) -> str:
    before, after = _size(pruned.bytes_before), _size(pruned.bytes_after)
    if not pruned.events or pruned.before_s is None:
        return f"Nothing to delete. The data takes {before}."
    what = f"{counted(pruned.events, 'event')} from before {datetime.fromtimestamp(pruned.before_s, UTC):%F %T} UTC"
    if dry_run:
        return f"Would delete {what}, leaving about {after} of {before}."
    return f"Deleted {what}, leaving {after} of {before}."


def _size(count: int) -> str:
    power = min((len(str(count)) - 1) // 3, 3)
    return f"{count / 1000**power:.{min(power, 1)}f} {('B', 'kB', 'MB', 'GB')[power]}"
