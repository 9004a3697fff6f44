"""Turns and calls that ended badly."""

from collections.abc import Iterator

from turnmeter.analysis.findings.turns import example, flagged
from turnmeter.analysis.sums import sums, sums_by
from turnmeter.report import Finding, counted, figure
from turnmeter.store import Store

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
_LAST_CALL_FAILED = "SELECT * FROM turn_endings WHERE last_result LIKE 'failed: %' AND budget IS NULL"


def amount(value: float, limit: str) -> str:
    """An amount of what a budget limits."""
    return (
        figure(value, "usd")
        if limit == "usd"
        else f"{figure(value, 'number')} {limit.removesuffix('s' * (value == 1))}"
    )


def breaches(store: Store) -> Iterator[Finding]:
    if not store.has("breach"):
        return
    for row in store.query("""
        SELECT
            "limit", allowed, stopped, overshot,
            count(*) AS turns,
            max(spent) AS most_spent,
            round(sum(cost_usd), 9) AS cost_usd,
            bool_or(cost_missing) AS cost_missing,
            max(breach_events.turn_id) AS example_turn_id
        FROM breach_events LEFT JOIN selected_turns ON selected_turns.turn_id = breach_events.turn_id
        -- A turn that overshot and was then stopped is told of once.
        WHERE NOT overshot OR breach_events.turn_id NOT IN (SELECT turn_id FROM breach_events WHERE stopped)
        GROUP BY "limit", allowed, stopped, overshot
        ORDER BY "limit", allowed, stopped, overshot
    """):
        turns, budget = counted(row["turns"], "turn"), amount(row["allowed"], row["limit"])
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
            else f"Cut what the receipt shows to be waste, or raise max_{row['limit']}.",
            cost_usd=row["cost_usd"],
            cost_missing=bool(row["cost_missing"]),
            turn_ids=example(row),
        )


def failures(store: Store) -> Iterator[Finding]:
    if not sums(store, "outcome = 'error'")["calls"]:
        return
    if found := flagged(store, f"{_LAST_CALL_FAILED} AND ending = 'returned'", "started_at"):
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
    if found := flagged(store, f"{_LAST_CALL_FAILED} AND (inferred OR error_type IS NOT NULL)", "started_at"):
        yield Finding(
            rule="failed_turn",
            title=f"{counted(found.turns, 'turn')} ended on a failed call",
            evidence=f"The latest {found.worst['last_result']}.",
            fix="`turnmeter report stops` lists the failures. Retry or fall back on those that pass; fix the rest.",
            cost_usd=found.cost_usd,
            cost_missing=found.cost_missing,
            turn_ids=found.turn_ids,
        )


def truncated(store: Store) -> Iterator[Finding]:
    for row in sums_by(store, "api", where="capped"):
        caps = store.query(
            "SELECT min(output_cap) AS low, max(output_cap) AS high FROM call_groups"
            " WHERE capped AND api IS NOT DISTINCT FROM $api",
            {"api": row["api"]},
        )
        cap = " to ".join(dict.fromkeys(figure(value) for value in caps[0].values() if value is not None))
        yield Finding(
            rule="truncated",
            title=f"The output cap cut {counted(row['calls'], 'answer')} short",
            evidence=f"The cap was {cap} tokens." if cap else "The request set no cap, so the model's own applied.",
            fix=f"Raise {_OUTPUT_CAPS.get(row['api'], 'max_tokens')}, or ask for less. Reasoning counts towards it.",
            cost_usd=row["cost_usd"],
            cost_missing=bool(row["cost_missing"]),
            turn_ids=example(row),
        )


def cut_streams(store: Store) -> Iterator[Finding]:
    row = sums(store, "error_type = 'stream_cut'")
    if row["calls"]:
        yield Finding(
            rule="stream_cut",
            title=f"{counted(row['calls'], 'stream')} broke off before the end",
            evidence="The connection closed with no final event. The program may have taken part of an answer for all.",
            fix="Check for a stop reason after each stream, and look at the idle timeouts of proxies on the way.",
            time_ms=row["time_ms"],
            turn_ids=example(row),
        )
