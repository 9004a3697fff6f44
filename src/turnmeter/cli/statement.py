import csv
import re
import sys
from datetime import UTC, datetime, timedelta

import click

from turnmeter.analysis.statement import statement
from turnmeter.budgets import configured_budgets
from turnmeter.cli.options import clickhouse_option, filter_options
from turnmeter.cli.output import emit, json_option, working
from turnmeter.report import Row
from turnmeter.store import Filter, Grouping, Store
from turnmeter.store.export_tables import FORMULA


def _month(ctx: click.Context, param: click.Parameter, given: str | None) -> str:
    now = datetime.now(UTC)
    if given is None or (given := given.strip().lower()) == "last":
        return f"{now.replace(day=1) - timedelta(days=1) if given else now:%Y-%m}"
    try:
        return f"{datetime.strptime(given, '%Y-%m'):%Y-%m}"
    except ValueError:
        raise click.BadParameter(f"{given!r} is not a month (2026-03) or 'last'.") from None


@click.command()
@click.option("--month", metavar="MONTH", callback=_month, help="Such as 2026-03, or 'last'.  [default: this one]")
@click.option("--by", multiple=True, metavar="GROUP", help="label:KEY, and then model or day for line items.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV instead of text.")
@filter_options
@clickhouse_option
@json_option
def command(
    month: str, by: tuple[str, ...], as_csv: bool, filter: Filter, clickhouse: str | None, as_json: bool
) -> None:
    """Print a month's calls, tokens and cost for each tenant: by the label of your budgets, or else label:tenant.

    \b
        turnmeter statement --month last --csv
        turnmeter statement --by label:customer --by model
    """
    if as_csv and as_json:
        raise click.UsageError("Give --csv or --json, not both.")
    by = by or (next((budget.per for budget in configured_budgets() if budget.label), "label:tenant"),)
    with working("Reading"), Store.open(filter, Grouping(*by), clickhouse=clickhouse) as store:
        report = statement(store, month)
    if as_csv:
        _write_csv(report.tables[0].rows)
    else:
        emit(report, as_json)


def _write_csv(rows: list[Row]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(_cell(name.removeprefix("label:")) for name in rows[0])
    writer.writerows(map(_cell, row.values()) for row in rows)


def _cell(value: object) -> object:
    if isinstance(value, str):
        return re.sub(FORMULA, r"\1'\2", value.replace("\r", "\n"))
    return f"{value:.6f}" if isinstance(value, float) else str(value).lower()
