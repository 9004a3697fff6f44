"""Turns that ran away: by going round in circles, by making many calls, or by carrying too much in each."""

from collections.abc import Iterator

from turnmeter.analysis import percentiles
from turnmeter.analysis.flagged import Flagged, flagged
from turnmeter.analysis.summary import Summary
from turnmeter.report import Finding, Row, counted, figure
from turnmeter.simulator import Change
from turnmeter.store.sql import literal

_TIMES_USUAL = 10
_FEWEST_TURNS = 5  # to know what is usual
_MANY_CALLS = 20  # `notable_turns` has every turn with so many
_LARGEST_KEPT = "least(greatest(sum(samples) / 20, 50), 300)"  # of a kind in a slice, by `notable_turns`

_IS_LONG = f"calls >= greatest({_MANY_CALLS}, {_TIMES_USUAL} * usual_calls)"
# More calls alone also mean more tokens, so the context itself must have grown.
_IS_RUNAWAY = f"""
    usual_tokens > 0 AND tokens >= {_TIMES_USUAL} * usual_tokens AND peak_context_tokens / 5 >= usual_context
    AND NOT breached_calls
"""


def loops(summary: Summary) -> Iterator[Finding]:
    if found := _looped(summary):
        worst = found.worst
        yield Finding(
            rule="loop",
            title=f"{counted(found.turns, 'turn')} went round in a loop",
            evidence=f"{worst['tool'] or 'A tool'} was called with the same arguments, and gave the same result,"
            f" {worst['times']:,} times in a turn of {counted(worst['calls'], 'call')}.",
            fix="Have the tool say what to try next when it has nothing new, and cap the turn with max_calls.",
            cost_usd=found.cost_usd,
            cost_missing=found.cost_missing,
            turn_ids=found.turn_ids,
            **summary.savings.claim(Change.fixing("loop")),
        )


def unusual(summary: Summary) -> Iterator[Finding]:
    long, runaway = _unusual(summary)
    if found := long:
        worst = found.worst
        yield Finding(
            rule="long_turn",
            title=f"{counted(found.turns, 'turn')} made {_TIMES_USUAL} times the usual calls, or more",
            evidence=f"The longest made {worst['calls']:,}, where the median of {worst['alike']:,} such turns is"
            f" {worst['usual_calls']:,}. No tool kept giving the same result, so it may have been making progress.",
            fix="Read its receipt, and cap the turn with max_calls.",
            cost_usd=found.cost_usd,
            cost_missing=found.cost_missing,
            turn_ids=found.turn_ids,
        )
    if found := runaway:
        worst = found.worst
        yield Finding(
            rule="runaway_context",
            title=f"The context ran away in {counted(found.turns, 'turn')}",
            evidence=f"The largest used {worst['tokens']:,} tokens in {counted(worst['calls'], 'call')}, where the"
            f" median of {worst['alike']:,} such turns is {figure(worst['usual_tokens'])}. Its context reached"
            f" {worst['peak_context_tokens']:,}. That is not a loop, and a cap on calls will not catch it.",
            fix="Trim the largest part of the input, which the receipt names, and cap the turn with max_tokens.",
            cost_usd=found.cost_usd,
            cost_missing=found.cost_missing,
            turn_ids=found.turn_ids,
        )


def by_kind(summary: Summary) -> dict[str, Flagged]:
    kinds = zip(("loop", "long turn", "runaway context"), (_looped(summary), *_unusual(summary)), strict=True)
    return {kind: found for kind, found in kinds if found}


def _looped(summary: Summary) -> Flagged | None:
    select = "SELECT *, loop_tool AS tool, loop_times AS times FROM notable_turns WHERE loop_times IS NOT NULL"
    return flagged(summary.store, select, "times")


def _unusual(summary: Summary) -> tuple[Flagged | None, Flagged | None]:
    """The long turns, and those whose context ran away."""
    if summary.is_one_conversation or not (usual := _kinds_with_outliers(summary)):
        return None, None
    turns = "notable_turns" if _largest_are_notable(summary, usual) else "selected_turns"
    large = f"AND peak_context_tokens >= {5 * min(row['usual_context'] or 0 for row in usual)}"  # spares reading
    return (
        flagged(summary.store, f"{_beside(usual, 'notable_turns')} AND {_IS_LONG}", "calls"),
        flagged(summary.store, f"{_beside(usual, turns, large)} AND NOT {_IS_LONG} AND {_IS_RUNAWAY}", "tokens"),
    )


def _kinds_with_outliers(summary: Summary) -> list[Row]:
    """What is usual, for the kinds of turn whose largest figures would make an outlier."""
    spread = percentiles.of_turns(summary, "kind", "has_calls", calls="BIGINT", tokens="DOUBLE", context="HUGEINT")
    return summary.store.query(f"""
        SELECT kind, alike, usual_calls, usual_tokens, usual_context FROM (
            SELECT
                kind, count_calls AS alike, median_calls AS usual_calls, median_tokens AS usual_tokens,
                median_context AS usual_context, max_calls AS calls, max_tokens AS tokens,
                max_context AS peak_context_tokens, false AS breached_calls
            FROM ({spread})
        )
        WHERE alike >= {_FEWEST_TURNS} AND ({_IS_LONG} OR ({_IS_RUNAWAY}))
    """)


def _as_table(usual: list[Row]) -> str:
    rows = (", ".join(f"{literal(value)} AS {key}" for key, value in row.items()) for row in usual)
    return f"({' UNION ALL '.join(f'SELECT {row}' for row in rows)}) AS usual"


def _beside(usual: list[Row], turns: str, condition: str = "") -> str:
    return f"""
        SELECT
            turn_id, parent_turn_id, calls, input_tokens + output_tokens AS tokens, peak_context_tokens, cost_usd,
            cost_missing, alike, usual_calls, usual_tokens
        FROM {turns} AS t JOIN {_as_table(usual)} ON usual.kind = t.kind
        WHERE NOT holds_loop {condition}
    """


def _largest_are_notable(summary: Summary, usual: list[Row]) -> bool:
    """Whether `notable_turns` has every turn whose context is large enough, so that the facts need not be read."""
    return not summary.unnarrowed.store.any(f"""
        turn_samples JOIN {_as_table(usual)} USING (kind) WHERE measure = 'context'
        GROUP BY slice, kind HAVING sum(samples) FILTER (value / 5 >= usual_context) > {_LARGEST_KEPT}
    """)
