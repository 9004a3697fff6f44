"""The budget options that `run`, `proxy` and `check` share."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from turnmeter.budgets import Budget

_LIMITS = {
    "max_calls": (click.IntRange(min=0), "N", "Model calls in a turn, retries included."),
    "max_tokens": (click.IntRange(min=0), "N", "Input and output tokens in a turn."),
    "max_usd": (click.FloatRange(min=0), "USD", "Dollars in a turn."),
    "max_seconds": (click.FloatRange(min=0), "S", "Seconds from a turn's start."),
}

alert_only_option = click.option("--alert-only", is_flag=True, help="Alert at these limits, but stop nothing.")


def budget_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the limits, and passes them to the command as one `budget`, or None."""

    @wraps(command)
    def with_budget(alert_only: bool = False, **arguments: Any) -> None:
        limits = {name: value for name in _LIMITS if (value := arguments.pop(name)) is not None}
        try:
            budget = Budget(**limits, action="alert" if alert_only else "stop") if limits else None
        except ValueError as error:
            raise click.UsageError(str(error)) from None
        command(budget=budget, **arguments)

    decorated: Callable[..., None] = with_budget
    for name, (kind, metavar, text) in reversed(_LIMITS.items()):
        decorated = click.option("--" + name.replace("_", "-"), type=kind, metavar=metavar, help=text)(decorated)
    return decorated
