"""The budget options that `run`, `proxy` and `check` share."""

from collections.abc import Callable
from functools import wraps
from typing import Any, get_args

import click

from turnmeter.budgets import Action, Budget, Window

_LIMITS = {
    "max_calls": (click.IntRange(min=0), "N", "Model calls, retries included."),
    "max_tokens": (click.IntRange(min=0), "N", "Input and output tokens."),
    "max_usd": (click.FloatRange(min=0), "USD", "Dollars."),
    "max_seconds": (click.FloatRange(min=0), "S", "Seconds from the start."),
}

_PER = "What each limit is for: turn (the default), session, run, all or label:KEY."
_WINDOW = "Start afresh each hour, day or month, in UTC."


def action_options(command: Callable[..., None]) -> Callable[..., None]:
    answer = click.option("--answer", is_flag=True, help="Turn tools off in the last call that a limit allows.")
    alert = click.option("--alert-only", is_flag=True, help="Alert at these limits, but stop nothing.")
    return answer(alert(command))


def budget_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the limits, and passes them to the command as one `budget`, or None."""

    @wraps(command)
    def with_budget(alert_only: bool = False, answer: bool = False, **arguments: Any) -> None:
        if alert_only and answer:
            raise click.UsageError("Give --answer or --alert-only, not both.")
        stated = {name: value for name in (*_LIMITS, "per", "window") if (value := arguments.pop(name)) is not None}
        action: Action = "alert" if alert_only else "answer" if answer else "stop"
        try:
            budget = Budget(**stated, action=action) if stated or answer else None
        except ValueError as error:
            raise click.UsageError(str(error)) from None
        command(budget=budget, **arguments)

    decorated = click.option("--window", type=click.Choice(get_args(Window)), help=_WINDOW)(with_budget)
    decorated = click.option("--per", metavar="SCOPE", help=_PER)(decorated)
    for name, (kind, metavar, text) in reversed(_LIMITS.items()):
        decorated = click.option("--" + name.replace("_", "-"), type=kind, metavar=metavar, help=text)(decorated)
    return decorated
