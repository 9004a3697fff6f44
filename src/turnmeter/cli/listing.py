"""The options of `turns` and `sessions`."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from turnmeter.analysis.lists import SORTS

_SHOWN = 20


def list_options(command: Callable[..., None]) -> Callable[..., None]:
    @click.option("--sort", type=click.Choice(list(SORTS)), default="start", help="Largest first.  [default: start]")
    @click.option("--limit", type=click.IntRange(1, 10**12), metavar="N", help=f"[default: {_SHOWN}; with --json, all]")
    @wraps(command)
    def with_limit(limit: int | None, as_json: bool, **arguments: Any) -> None:
        command(limit=limit or (None if as_json else _SHOWN), as_json=as_json, **arguments)

    return with_limit
