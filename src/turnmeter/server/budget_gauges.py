"""Each wide budget's use, for Prometheus. No tenant or session is a label, since there is no end to those."""

import logging
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from prometheus_client.core import GaugeMetricFamily, Metric

from turnmeter.analysis.metrics import NONE
from turnmeter.budgets.standings import Standing, standings
from turnmeter.errors import TurnmeterError

_LABELS = ("per", "window", "turn_name", "agent", "limit", "action")
_STATES = ("within", "close", "spent")
_MOST_LIMITS = 100  # budgets that are made in code could have any names


def budget_gauges(root: Path) -> Iterator[Metric]:
    try:
        found, is_up = standings(root), True
    except TurnmeterError as error:
        logging.getLogger("turnmeter").warning("Budgets are left out of the metrics: %s", error)
        found, is_up = [], False
    by_limit: dict[tuple[str, ...], list[Standing]] = {}
    for each in found:
        budget = each.budget
        given = budget.per, budget.window, budget.turn, budget.agent, each.limit, budget.action
        by_limit.setdefault(tuple(label or NONE for label in given), []).append(each)
    used = GaugeMetricFamily(
        "turnmeter_budget_used_ratio", "The largest share of a limit that any account has spent.", labels=_LABELS
    )
    accounts = GaugeMetricFamily(
        "turnmeter_budget_accounts", "Tenants, sessions or runs under a limit.", labels=(*_LABELS, "state")
    )
    for labels, alike in sorted(by_limit.items())[:_MOST_LIMITS]:
        used.add_metric(labels, max(each.used for each in alike))
        counts = Counter(each.state(close_from=each.budget.warning_share or 1) for each in alike)
        for state in _STATES:
            accounts.add_metric((*labels, state), counts[state])
    yield from (used, accounts)
    yield GaugeMetricFamily("turnmeter_budget_store_up", "Whether the budget store could be read.", is_up)
