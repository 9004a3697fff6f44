"""Percentiles from the roll-ups `call_samples` and `turn_samples`. Each is a value that occurred.

A slice of up to 10,000 calls or turns keeps every value. A larger one keeps buckets 1% wide, each with its count and
its largest member. So that no answer depends on how time was sliced, a reading of more than that many puts all its
values into those buckets, and a percentile is then at most 1% above the exact one.
"""

from turnmeter.analysis.summary import Summary

_EXACT_UP_TO = 10_000


def spread(column: str, name: str) -> str:
    """The same figures of a column that has every value."""
    percentiles = f"quantile_disc({column}, [0.5, 0.95])"
    return f"max({column}) AS max_{name}, {percentiles}[2] AS p95_{name}, {percentiles}[1] AS median_{name}"


def of_calls(summary: Summary, key: str, **measures: str) -> str:
    calls = sum(group.attempts for group in summary.unnarrowed.calls)
    return _select("call_samples", key, measures, calls)


def of_turns(summary: Summary, key: str, where: str, **measures: str) -> str:
    return _select(f"turn_samples WHERE {where}", key, measures, summary.unnarrowed.turn_counts["nested_too"])


def _select(samples: str, key: str, measures: dict[str, str], population: int) -> str:
    """A row for each key, with `max_`, `p95_`, `median_` and `count_` of each measure, cast to the type given."""
    bucket = "value" if population <= _EXACT_UP_TO else "floor(ln(greatest(value, 0.001)) * 100)"
    columns = ", ".join(
        f"CAST(max(value) FILTER (measure = '{name}') AS {kind}) AS max_{name},"
        f" CAST(min(value) FILTER (measure = '{name}' AND reached * 20 >= n * 19) AS {kind}) AS p95_{name},"
        f" CAST(min(value) FILTER (measure = '{name}' AND reached * 2 >= n) AS {kind}) AS median_{name},"
        f" coalesce(sum(samples) FILTER (measure = '{name}'), 0) AS count_{name}"
        for name, kind in measures.items()
    )
    return f"""
        SELECT {key}, {columns} FROM (
            SELECT
                {key}, measure, max(value) AS value, sum(samples) AS samples,
                sum(sum(samples)) OVER (PARTITION BY {key}, measure ORDER BY max(value)) AS reached,
                sum(sum(samples)) OVER (PARTITION BY {key}, measure) AS n
            FROM (SELECT * FROM {samples}) WHERE measure IN ({", ".join(f"'{name}'" for name in measures)})
            GROUP BY {key}, measure, {bucket}
        )
        GROUP BY {key}
    """
