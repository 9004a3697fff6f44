"""What the cache lost: misses by their cause, and prefixes that it never held."""

from collections import defaultdict

from turnmeter.analysis.summary import Summary
from turnmeter.report import Row
from turnmeter.simulator import Call
from turnmeter.simulator.misses import OF_THE_OPENING, above_a_read

FEWEST_CALLS = 3  # to tell a habit from an accident


def breaks(summary: Summary) -> list[Row]:
    """The misses that cost something, by cause."""
    missed: defaultdict[str, list[Call]] = defaultdict(list)
    for thread in summary.savings.threads:
        for call in thread:
            if call.miss:
                missed[call.miss].append(call)
    rows = []
    for cause, calls in missed.items():
        places = [call.rewritten_message for call in calls if call.rewritten_message]
        where = {"first_message": min(places, default=None), "last_message": max(places, default=None)}
        rows.append({"cause": cause} | _sums([(call, call.missed_tokens) for call in calls]) | where)
    return _dearest_first(rows)


def uncached(summary: Summary) -> list[Row]:
    """Agents that keep sending a prefix that is large enough to cache, and never read or write it."""
    unused: defaultdict[str, list[Call]] = defaultdict(list)
    for thread in summary.savings.threads:
        for call in thread:
            if call.uncached_tokens:
                unused[call.subject].append(call)
    rows = [
        {"cause": "not_cached", "agent": calls[0].agent, "model": calls[0].model, "api": calls[0].api}
        | {"subject": subject, "marks_opening": all(call.cached for call in calls)}
        | {"asked": all(call.cache_asked for call in calls), "minimum_tokens": calls[0].rules.minimum_tokens}
        | {"breaks": sorted({call.cache_break for call in calls if call.cache_break in OF_THE_OPENING})}
        | _sums([(call, call.uncached_tokens) for call in calls])
        for subject, calls in unused.items()
        if len(calls) >= FEWEST_CALLS
    ]
    return _dearest_first(rows)


def _sums(lost: list[tuple[Call, float]]) -> Row:
    costs = [usd for call, tokens in lost if (usd := above_a_read(call, call.weight * tokens)) is not None]
    worst, _ = max(lost, key=lambda pair: pair[1])
    return {
        "calls": round(sum(call.weight for call, _ in lost)),
        "tokens": round(sum(call.weight * tokens for call, tokens in lost)),
        "cost_usd": round(sum(costs), 9) if costs else None,
        "example_turn_id": worst.turn_id,
        "longer_lifetime": None if worst.lasts_long else worst.rules.long_setting,
    }


def _dearest_first(rows: list[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: (-(row["cost_usd"] or 0), row["cause"], row.get("subject", "")))
