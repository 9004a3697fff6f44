"""Report topics. Each module has `tables(summary)`, its `RULES` for findings, and perhaps `charts` for its page."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from turnmeter.analysis import gaps
from turnmeter.analysis.summary import Summary
from turnmeter.analysis.topics import cache, calls, cost, hop, latency, stops, team, tools
from turnmeter.report import Finding, Table

Rule = Callable[[Summary], Iterable[Finding]]


class Topic(NamedTuple):
    tables: Callable[[Summary], Iterable[Table]]
    rules: tuple[Rule, ...]
    charts: Callable[[Summary, list[Finding]], Iterable[Table]] = lambda summary, found: ()


TOPICS = {
    "calls": Topic(calls.tables, calls.RULES, calls.charts),
    "cost": Topic(cost.tables, cost.RULES, cost.charts),
    "latency": Topic(latency.tables, latency.RULES),
    "stops": Topic(stops.tables, stops.RULES),
    "cache": Topic(cache.tables, cache.RULES),
    "tools": Topic(tools.tables, tools.RULES),
    "hop": Topic(hop.tables, hop.RULES),
    "team": Topic(team.tables, team.RULES),
}


def findings(summary: Summary, topics: Iterable[str] = TOPICS) -> list[Finding]:
    """Gaps in the record come first, as they bear on every figure; then the largest share of the money or the time."""
    rules = dict.fromkeys(rule for name in topics for rule in TOPICS[name].rules)
    whole = summary.totals

    def stake(finding: Finding) -> float:
        pairs = (finding.cost_usd, whole["cost_usd"]), (finding.time_ms, whole["time_ms"])
        return max(part / all if part and all else 0.0 for part, all in pairs)

    return [*gaps.gaps(summary), *sorted((found for rule in rules for found in rule(summary)), key=stake, reverse=True)]
