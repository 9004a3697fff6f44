"""Why turns and calls ended, and the caps that they hit."""

from collections import Counter
from collections.abc import Iterator

from turnmeter.analysis.flagged import example, flagged
from turnmeter.analysis.groups import counted_turns, group_table
from turnmeter.analysis.summary import Summary
from turnmeter.analysis.sums import CALLS, PREVIEW
from turnmeter.report import Column, Finding, Row, Table, counted, figure, listed

_OUTPUT_CAPS = {
    "openai-chat": "max_completion_tokens",
    "openai-responses": "max_output_tokens",
    "openai-realtime": "max_output_tokens",
    "gemini": "max_output_tokens",
    "gemini-interactions": "max_output_tokens",
    "bedrock-converse": "maxTokens in inferenceConfig",
    "ollama": "num_predict",
}
_OVERSHOT = "Work that was already under way passed it, and no further call was left to refuse."
_LAST_CALL_FAILED = "SELECT * FROM notable_turns WHERE last_failed AND budget IS NULL"
_RAISED = """
    SELECT * FROM notable_turns
    WHERE parent_turn_id IS NULL AND error_type <> 'BudgetExceeded' AND NOT last_failed AND budget IS NULL
"""


def ending(turn: Row) -> str | None:
    """Nothing is known of an inferred turn's end but its last call."""
    if turn["budget"] is not None:
        return f"stopped by its {turn['budget']} budget"
    if turn["error_type"] is not None:
        return f"raised {turn['error_type']}"
    return "returned" if turn["ended"] else None if turn["inferred"] else "killed or still running"


def tables(summary: Summary) -> Iterator[Table]:
    counts: Counter[tuple[str, str | None, str | None]] = Counter()
    for row in summary.grouped.query(f"""
        SELECT group_key, budget, error_type, ended, inferred, last_result, sum(turns) AS turns
        FROM turn_groups WHERE {counted_turns(summary)} GROUP BY ALL
    """):
        counts[row["group_key"], ending(row), row["last_result"]] += row["turns"]
    in_order = sorted(counts, key=lambda key: (-counts[key], [(part is None, part) for part in key]))
    endings = [{"group_key": key[0], "ending": key[1], "last_result": key[2], "turns": counts[key]} for key in in_order]
    columns = [Column("ending", "ending", absent="turns"), Column("last_result", "last call", absent="turns")]
    columns += [Column("turns", "turns", "count")]
    yield group_table(summary, "turn_endings", "How turns ended", columns, endings)

    keys = "outcome", "failure", "stop_reason", "output_cap", "capped"
    results = summary.sums_by(*keys, where=lambda call: not call.embedding)
    rows = [
        row | {"reason": row["failure"] or row["stop_reason"], "uncapped": not row["capped"]}
        for row in sorted(results, key=lambda row: -row["calls"])
    ]
    columns = [Column("outcome", "outcome"), Column("reason", "reason", absent="outcome"), CALLS]
    if any(row["capped"] for row in rows):
        columns.append(Column("output_cap", "output cap", "count", absent="uncapped"))
    yield Table("call_endings", "How calls ended", columns, rows, preview=PREVIEW)


def amount(value: float, limit: str) -> str:
    """An amount of what a budget limits."""
    return (
        figure(value, "usd")
        if limit == "usd"
        else f"{figure(value, 'number')} {limit.removesuffix('s' * (value == 1))}"
    )


def breaches(summary: Summary) -> Iterator[Finding]:
    if not summary.store.has("breach"):
        return
    for row in summary.store.query("""
        SELECT
            "limit", allowed, scope, stopped, overshot,
            count(*) AS turns,
            max(spent) AS most_spent,
            round(sum(cost_usd), 9) AS cost_usd,
            bool_or(cost_missing) AS cost_missing,
            max(CASE WHEN place = 1 THEN turn_id END) AS example_turn_id
        FROM (
            SELECT *, row_number() OVER (
                PARTITION BY "limit", allowed, scope, stopped, overshot ORDER BY spent DESC NULLS LAST, turn_id
            ) AS place
            FROM breaches
            -- A turn or a wide budget that overshot and then stopped is told of once.
            WHERE NOT overshot OR (
                turn_id NOT IN (SELECT turn_id FROM breaches WHERE stopped AND turn_id IS NOT NULL)
                AND (scope IS NULL OR scope NOT IN (SELECT scope FROM breaches WHERE stopped AND scope IS NOT NULL))
            )
        )
        GROUP BY "limit", allowed, scope, stopped, overshot
        ORDER BY "limit", allowed, scope, stopped, overshot
    """):
        turns, budget = counted(row["turns"], "turn"), amount(row["allowed"], row["limit"])
        budget += f" for {row['scope']}" if row["scope"] else ""
        verb, why = ("overshot", _OVERSHOT) if row["overshot"] else ("passed", "It was alerted, and not stopped.")
        unpriced = row["most_spent"] is None
        yield Finding(
            rule="budget",
            title=f"A budget of {budget} stopped {turns}" if row["stopped"] else f"{turns} {verb} a budget of {budget}",
            evidence=(
                "What was spent is unknown, so the budget could not be shown to hold."
                if unpriced
                else f"The most spent was {amount(row['most_spent'], row['limit'])}."
            )
            + ("" if row["stopped"] else f" {why}"),
            fix="Add the model's rates under [[prices]]."
            if unpriced and row["limit"] == "usd"
            else f"See whose it is with `turnmeter budgets`, and raise max_{row['limit']} if the spending is sound."
            if row["scope"]
            else f"Cut what the receipt shows to be waste, or raise max_{row['limit']}.",
            cost_usd=row["cost_usd"],
            cost_missing=bool(row["cost_missing"]),
            turn_ids=example(row),
        )


def failures(summary: Summary) -> Iterator[Finding]:
    if not summary.any(lambda call: call.outcome == "error"):
        return
    if found := flagged(summary.store, f"{_LAST_CALL_FAILED} AND ended AND error_type IS NULL", "started_at"):
        yield Finding(
            rule="swallowed_failure",
            title=f"{counted(found.turns, 'turn')} returned normally although the last call failed",
            evidence=f"The latest {found.worst['last_result']}, and raised nothing."
            " The user may have been given an error text, or nothing, as the answer.",
            fix='Raise when the retries run out. In LangChain\'s ModelRetryMiddleware, set on_failure="error".',
            cost_usd=found.cost_usd,
            cost_missing=found.cost_missing,
            turn_ids=found.turn_ids,
        )
    if found := flagged(summary.store, f"{_LAST_CALL_FAILED} AND (inferred OR error_type IS NOT NULL)", "started_at"):
        yield Finding(
            rule="failed_turn",
            title=f"{counted(found.turns, 'turn')} ended on a failed call",
            evidence=f"The latest {found.worst['last_result']}.",
            fix="`turnmeter report stops` lists the failures. Retry or fall back on those that pass; fix the rest.",
            cost_usd=found.cost_usd,
            cost_missing=found.cost_missing,
            turn_ids=found.turn_ids,
        )


def raised(summary: Summary) -> Iterator[Finding]:
    """A turn that a budget stopped, or whose last call failed, has its own finding. A receipt says how it ended."""
    if not summary.filter.turn and (found := flagged(summary.store, _RAISED, "started_at")):
        errors = summary.store.query(f"SELECT error_type FROM ({_RAISED}) GROUP BY 1 ORDER BY count(*) DESC, 1")
        yield Finding(
            rule="raised",
            title=f"{counted(found.turns, 'turn')} raised an exception",
            evidence=f"{listed([row['error_type'] for row in errors])} ended the work, with no failed call to blame."
            " The calls until then were still paid for.",
            fix="Read the latest one's receipt for where it stopped, and the program's own log for why.",
            cost_usd=found.cost_usd,
            cost_missing=found.cost_missing,
            turn_ids=found.turn_ids,
        )


def truncated(summary: Summary) -> Iterator[Finding]:
    for row in summary.sums_by("api", where=lambda call: call.capped):
        caps = [call.output_cap for call in summary.calls if call.api == row["api"] and call.output_cap is not None]
        cap = " to ".join(dict.fromkeys(map(figure, (min(caps), max(caps))))) if caps else None
        yield Finding(
            rule="truncated",
            title=f"The output cap cut {counted(row['calls'], 'answer')} short",
            evidence=f"The cap was {cap} tokens." if cap else "The request set no cap, so the model's own applied.",
            fix=f"Raise {_OUTPUT_CAPS.get(row['api'], 'max_tokens')}, or ask for less. Reasoning counts towards it.",
            cost_usd=row["cost_usd"],
            cost_missing=bool(row["cost_missing"]),
            turn_ids=example(row),
        )


def full_windows(summary: Summary) -> Iterator[Finding]:
    """Anthropic and Bedrock give this stop reason. Other providers refuse the request, which is a failure."""
    row = summary.sums(lambda call: call.stop_reason == "model_context_window_exceeded")
    if row["calls"]:
        yield Finding(
            rule="context_window",
            title=f"A full context window cut {counted(row['calls'], 'answer')} short",
            evidence="The model stopped with model_context_window_exceeded. The program got only part of an answer.",
            fix="Compact or trim the history sooner. A higher output cap would not help.",
            cost_usd=row["cost_usd"],
            cost_missing=bool(row["cost_missing"]),
            turn_ids=example(row),
        )


def cut_streams(summary: Summary) -> Iterator[Finding]:
    row = summary.sums(lambda call: call.error_type == "stream_cut")
    if row["calls"]:
        yield Finding(
            rule="stream_cut",
            title=f"{counted(row['calls'], 'stream')} broke off before the end",
            evidence="The connection closed with no final event. The program may have taken part of an answer for all.",
            fix="Check for a stop reason after each stream, and look at the idle timeouts of proxies on the way.",
            time_ms=row["time_ms"],
            turn_ids=example(row),
        )


RULES = (breaches, failures, raised, truncated, full_windows, cut_streams)
