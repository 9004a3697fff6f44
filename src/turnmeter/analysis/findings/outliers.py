"""Turns that ran away: by going round in circles, by making many calls, or by carrying too much in each."""

from collections.abc import Iterator

from turnmeter.analysis.findings.turns import flagged
from turnmeter.report import Finding, counted, figure
from turnmeter.store import Store

_TIMES_USUAL = 10
_FEWEST_TURNS = 5  # to know what is usual
_MANY_CALLS = 20

_BESIDE_USUAL = f"""
    SELECT selected_turns.*, input_tokens + output_tokens AS tokens, alike, usual_calls, usual_tokens, usual_context
    FROM selected_turns
    JOIN (
        SELECT
            kind,
            count(*) AS alike,
            quantile_disc(calls, 0.5) AS usual_calls,
            quantile_disc(CASE WHEN NOT usage_missing THEN CAST(input_tokens + output_tokens AS DOUBLE) END, 0.5)
                AS usual_tokens,
            quantile_disc(peak_context_tokens, 0.5) AS usual_context
        FROM selected_turns
        WHERE calls > 0
        GROUP BY kind
        HAVING count(*) >= {_FEWEST_TURNS}
    ) AS usual ON usual.kind = selected_turns.kind
    WHERE turn_id NOT IN (SELECT turn_id FROM loops UNION ALL SELECT root_turn_id FROM loops)
"""
_IS_LONG = f"calls >= greatest({_MANY_CALLS}, {_TIMES_USUAL} * usual_calls)"
# More calls alone also mean more tokens, so the context itself must have grown.
_IS_RUNAWAY = f"""
    usual_tokens > 0 AND tokens >= {_TIMES_USUAL} * usual_tokens AND peak_context_tokens / 5 >= usual_context
    AND turn_id NOT IN (SELECT turn_id FROM stored_breach WHERE "limit" = 'calls' AND turn_id IS NOT NULL)
"""


def loops(store: Store) -> Iterator[Finding]:
    select = (
        "SELECT selected_turns.*, tool, times FROM selected_turns JOIN loops ON loops.turn_id = selected_turns.turn_id"
    )
    if found := flagged(store, select, "times"):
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
        )


def unusual(store: Store) -> Iterator[Finding]:
    if store.filter.turn:  # one turn says nothing of what is usual
        return
    if found := flagged(store, f"{_BESIDE_USUAL} AND {_IS_LONG}", "calls"):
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
    if found := flagged(store, f"{_BESIDE_USUAL} AND NOT {_IS_LONG} AND {_IS_RUNAWAY}", "tokens"):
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
