import os
import sys
from dataclasses import replace

import click

from turnmeter.analysis.gate import check
from turnmeter.budgets import Budget, configured_budgets
from turnmeter.cli.limits import budget_options
from turnmeter.cli.options import clickhouse_option, filter_options
from turnmeter.cli.output import emit, json_option, working
from turnmeter.errors import TurnmeterError
from turnmeter.segments import data_directory
from turnmeter.store import Filter, Store
from turnmeter.store.filter import LATEST_RUN


@click.command()
@budget_options
@filter_options
@clickhouse_option
@json_option
def command(budget: Budget | None, filter: Filter, clickhouse: str | None, as_json: bool) -> None:
    """Hold the latest run's turns against these limits and the budgets in the settings.

    Exits 0 if they hold, 1 if a turn went over or was stopped, and 2 if it could not check.
    """
    budgets = configured_budgets() + ([budget] if budget else [])
    with working("Reading"), Store.open(_run_to_judge(filter, clickhouse), clickhouse=clickhouse) as store:
        verdict, report = check(store, budgets)
    emit(report, as_json)
    sys.exit({"passed": 0, "failed": 1, "unknown": 2}[verdict])


def _run_to_judge(filter: Filter, clickhouse: str | None) -> Filter:
    """A machine that has recorded something is judged on its own latest run, whoever shipped last."""
    if not filter.run and (root := data_directory()).exists() and not os.access(root, os.W_OK):
        raise TurnmeterError(
            f"{root} cannot be written, so the latest run may be missing. To judge what is there, pass --run latest."
        )
    if clickhouse and not filter.run:
        with Store.open(Filter(run=LATEST_RUN)) as local:
            filter = replace(filter, run=local.filter.run)
    return replace(filter, run=filter.run or LATEST_RUN)
