"""Report topics. Each module has `tables(summary)`, its `RULES` for findings, and perhaps `charts` for its page."""

from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from turnmeter.analysis import gaps
from turnmeter.analysis.summary import Summary
from turnmeter.analysis.topics import cache, calls, cost, hop, latency, stops, team, tools
from turnmeter.report import Finding, Table

Rule = Callable[[Summary], Iterable[Finding]]


class Topic(NamedTuple):
    tables: Callable[[Summary], Iterable[Table]]
    rules: tuple[Rule, ...]
    charts: Callable[[Summary], Iterable[Table]] = lambda summary: ()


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


def findings(summary: Summary, topics: Collection[str] = TOPICS) -> list[Finding]:
    """Gaps in the record come first, as they bear on every figure.

    Then come the largest savings, and then the rest by their share of the money or the time.
    """
    asked, whole = dict.fromkeys(rule for name in topics for rule in TOPICS[name].rules), summary.totals
    found = [finding for rule in asked for finding in rule(summary)]
    if "cost" in topics:
        others = dict.fromkeys(rule for topic in TOPICS.values() for rule in topic.rules if rule not in asked)
        found += [finding for rule in others for finding in rule(summary) if finding.cost_usd or finding.saving_usd]

    def rank(finding: Finding) -> tuple[float, float]:
        pairs = (finding.cost_usd, whole["cost_usd"]), (finding.time_ms, whole["time_ms"])
        return max(finding.saving_usd or 0, 0), max(part / all if part and all else 0.0 for part, all in pairs)

    return [*gaps.gaps(summary), *sorted(found, key=rank, reverse=True)]
