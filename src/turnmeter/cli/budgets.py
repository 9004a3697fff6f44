from typing import get_args

import click

from turnmeter.budgets import Window
from turnmeter.budgets.keys import Key
from turnmeter.budgets.standings import Standing, reset, standings
from turnmeter.cli.output import emit, json_option
from turnmeter.errors import TurnmeterError
from turnmeter.report import Column, Report, Row, Table, Unit, figure

_SHOWN = 50
_COLUMNS = [
    *(Column(f"{name}_text", name) for name in ("for", "limit", "spent", "left")),
    Column("resets_text", "resets (UTC)"),
]
_NONE = "No call has been made under a wide budget in its present window. One has a `per`, such as label:tenant."


@click.command()
@click.argument("value", required=False)
@click.option("--per", metavar="SCOPE", help="Only the budgets per session, run, all or label:KEY.")
@click.option("--window", type=click.Choice(get_args(Window)), help="Only the budgets with this window.")
@click.option("--reset", "resets", is_flag=True, help="Forget what these have spent. It needs VALUE or --per.")
@json_option
def command(value: str | None, per: str | None, window: str | None, resets: bool, as_json: bool) -> None:
    """List what each wide budget has spent, what it has left and when it resets. VALUE is a tenant, session or run.

    \b
        turnmeter budgets
        turnmeter budgets acme --window day --reset
    """
    if resets and value is None and per is None:
        raise click.UsageError("Say whose budget to reset: give a VALUE, such as a tenant, or --per.")

    def chosen() -> list[Standing]:
        return [
            each
            for each in standings()
            if value in (None, each.value, _whose(each.key))
            and per in (None, each.key.per, each.budget.label)
            and window in (None, each.key.window)
        ]

    found = chosen()
    if not found and (value, per, window) != (None,) * 3:
        raise TurnmeterError("No such budget has been spent from in its present window. `turnmeter budgets` lists all.")
    if resets:
        if per is None and len(scopes := sorted({each.key.per for each in found})) > 1:
            raise click.UsageError(f"{value} has budgets per {' and per '.join(scopes)}. Say which, with --per.")
        reset({each.key for each in found})
        found = chosen()
    table = Table("budgets", "", _COLUMNS, list(map(_row, found)), preview=_SHOWN)
    emit(Report(title="", tables=[table] if found else [], notes=[] if found else [_NONE]), as_json)


def _whose(key: Key) -> str:
    return "all" if key.per == "all" else f"{key.per.removeprefix('label:')}={key.value}"


def _row(standing: Standing) -> Row:
    key, limit, resets_at = standing.key, standing.limit, standing.resets_at
    unit: Unit = "usd" if limit == "usd" else "count"
    parts = [f"{name}={value}" for name, value in (("turn", key.turn), ("agent", key.agent)) if value]
    allowed = f"max_{limit}={standing.allowed:.15g}" + (f"/{key.window}" if key.window else "")
    return {
        **{name: getattr(key, name) for name in ("per", "value", "window", "turn", "agent")},
        **{name: getattr(standing, name) for name in ("limit", "allowed", "spent", "left", "resets_at")},
        "action": standing.budget.action,
        "for_text": " ".join([_whose(key), *parts]),
        "limit_text": allowed + " (alert)" * (standing.budget.action == "alert"),
        "spent_text": figure(standing.spent, unit),
        "left_text": figure(standing.left, unit),
        "resets_text": figure(resets_at, "time")[:-3] if resets_at else "never",
    }
