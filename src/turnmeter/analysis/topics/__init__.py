"""Report topics. To add one, write a module with `tables(store)` and give it a line in `TOPICS`."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from turnmeter.analysis.findings import endings, gaps, outliers, repeats
from turnmeter.analysis.sums import sums
from turnmeter.analysis.topics import cache, calls, cost, hop, latency, stops, team, tools, voice
from turnmeter.report import Finding, Table
from turnmeter.store import Store

Rule = Callable[[Store], Iterable[Finding]]


class Topic(NamedTuple):
    tables: Callable[[Store], Iterable[Table]]
    rules: tuple[Rule, ...] = ()


TOPICS = {
    "calls": Topic(
        calls.tables, (repeats.reasks, repeats.retries, repeats.rejections, outliers.loops, outliers.unusual)
    ),
    "cost": Topic(cost.tables, (repeats.reasks, outliers.unusual, gaps.missing_usage, gaps.unpriced_items)),
    "latency": Topic(latency.tables, (repeats.retries, voice.slow_answers)),
    "stops": Topic(stops.tables, (endings.breaches, endings.failures, endings.truncated, endings.cut_streams)),
    "cache": Topic(cache.tables, cache.RULES),
    "tools": Topic(tools.tables, tools.RULES),
    "hop": Topic(hop.tables, hop.RULES),
    "team": Topic(team.tables, team.RULES),
}


def findings(store: Store, topics: Iterable[str] = TOPICS) -> list[Finding]:
    """Gaps in the record come first, as they bear on every figure; then the largest share of the money or the time."""
    rules = dict.fromkeys(rule for name in topics for rule in TOPICS[name].rules)
    whole = sums(store)

    def stake(finding: Finding) -> float:
        pairs = (finding.cost_usd, whole["cost_usd"]), (finding.time_ms, whole["time_ms"])
        return max(part / all if part and all else 0.0 for part, all in pairs)

    return [*gaps.gaps(store), *sorted((found for rule in rules for found in rule(store)), key=stake, reverse=True)]
