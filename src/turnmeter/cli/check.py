import sys
from dataclasses import replace

import click

from turnmeter.analysis.gate import check
from turnmeter.budgets import Budget, configured_budgets
from turnmeter.cli.limits import budget_options
from turnmeter.cli.options import filter_options
from turnmeter.cli.output import emit, json_option, working
from turnmeter.store import Filter, Store
from turnmeter.store.filter import LATEST_RUN


@click.command()
@budget_options
@filter_options
@json_option
def command(budget: Budget | None, filter: Filter, as_json: bool) -> None:
    """Hold the latest run's turns against these limits and the budgets in the settings.

    Exits 0 if they hold, 1 if a turn went over or was stopped, and 2 if it could not check.
    """
    budgets = configured_budgets() + ([budget] if budget else [])
    with working("Reading"), Store.open(replace(filter, run=filter.run or LATEST_RUN)) as store:
        verdict, report = check(store, budgets)
    emit(report, as_json)
    sys.exit({"passed": 0, "failed": 1, "unknown": 2}[verdict])
