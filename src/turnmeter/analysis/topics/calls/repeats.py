"""Calls that were made again: re-asks, retries, and layers of retries that multiply."""

from collections.abc import Iterator

from turnmeter.analysis.flagged import EXAMPLES, example
from turnmeter.analysis.summary import Summary
from turnmeter.analysis.sums import tokens_text
from turnmeter.analysis.topics.calls import layers
from turnmeter.report import Finding, Row, counted, figure, listed
from turnmeter.simulator import Change

# Below this share of the calls, the money and the time, repeats are the ordinary price of a network and a model.
_NOTABLE_SHARE = 0.02


def reasks(summary: Summary) -> Iterator[Finding]:
    notable = _notable(summary, summary.sums_by("layer", where=lambda call: call.cause == "reask"))
    rejected = summary.sums_by("rejected_by", where=lambda call: call.rejected)
    for row in notable:
        paid = "".join(
            f" {counted(wasted['calls'], 'rejected answer')} used {tokens_text(wasted)}."
            for wasted in rejected
            if wasted["rejected_by"] == row["layer"]
        )
        yield Finding(
            rule="reask",
            title=f"Answers failed validation, and {layers.name(row['layer'])} asked again",
            evidence=f"{counted(row['calls'], 're-ask')} (inferred), {figure(row['share'], 'share')} of all calls."
            + paid,
            fix="Use the provider's strict structured output, or put the failing rule in the schema or the prompt."
            f" The cap is {layers.setting(row['layer'])}.",
            cost_usd=row["cost_usd"],
            cost_missing=bool(row["cost_missing"]),
            time_ms=row["time_ms"],
            turn_ids=_worst_turns(summary, "reask", row["layer"]),
            **summary.savings.claim(
                Change.fixing(f"reask:{row['layer'] or 'application'}" if notable[1:] else "reask")
            ),
        )


def retries(summary: Summary) -> Iterator[Finding]:
    by_layer = summary.sums_by("cause", "layer", where=lambda call: call.is_repeat and call.cause != "reask")
    stacks = _stacks(summary) if any(row["cause"] == "resend" for row in by_layer) else []
    yield from map(_stacked, stacks)
    explained = {("resend", stack["outer_layer"]) for stack in stacks}
    explained |= {("transport_retry", stack["inner_layer"]) for stack in stacks}
    stacked_calls = sum(stack["repeats"] for stack in stacks)
    all_stacked = stacked_calls >= sum(row["calls"] for row in by_layer if (row["cause"], row["layer"]) in explained)
    notable = [
        row for row in _notable(summary, by_layer) if not all_stacked or (row["cause"], row["layer"]) not in explained
    ]
    failures = summary.sums_by("cause", "layer", "provoked_by", where=lambda call: call.provoked_by is not None)
    for row in notable:
        own = [failure for failure in failures if (failure["cause"], failure["layer"]) == (row["cause"], row["layer"])]
        own.sort(key=lambda failure: -failure["calls"])
        yield _retried(row, own, _worst_turns(summary, row["cause"], row["layer"]))


def rejections(summary: Summary) -> Iterator[Finding]:
    if not summary.store.has("rejection"):
        return
    calls = summary.totals["calls"]
    for row in summary.store.query("""
        SELECT
            error_type, fields, sum(in_turn) AS attempts, sum(lost) AS given_up,
            max(CASE WHEN place = 1 THEN turn_id END) AS example_turn_id
        FROM (
            SELECT *, row_number() OVER (
                PARTITION BY error_type, fields ORDER BY turn_id IS NULL, lost DESC, in_turn DESC, turn_id
            ) AS place
            FROM (
                SELECT error_type, fields, turn_id, count(*) AS in_turn, count(CASE WHEN gave_up THEN 1 END) AS lost
                FROM rejection_events
                GROUP BY error_type, fields, turn_id
            ) AS turns
        ) AS ranked
        GROUP BY error_type, fields
        ORDER BY attempts DESC, error_type, fields
    """):
        if row["given_up"] or row["attempts"] >= _NOTABLE_SHARE * calls:
            fields = listed(row["fields"])
            gave_up = f" It gave up {counted(row['given_up'], 'time')}." if row["given_up"] else ""
            yield Finding(
                rule="rejection",
                title=f"turnmeter.retry rejected {counted(row['attempts'], 'attempt')}",
                evidence=f"The reason was {row['error_type']}{f' on {fields}' if fields else ''}.{gave_up}",
                fix=f"Tell the model what {fields or 'the answer'} must be, in the schema or the prompt.",
                turn_ids=example(row),
            )


def _notable(summary: Summary, rows: list[Row]) -> list[Row]:
    whole = summary.totals
    return [
        row | {"share": row["calls"] / whole["calls"]}
        for row in rows
        if any(row[key] and row[key] >= _NOTABLE_SHARE * whole[key] for key in ("calls", "cost_usd", "time_ms"))
    ]


def _worst_turns(summary: Summary, cause: str, layer: str | None) -> list[str]:
    select = f"""
        SELECT DISTINCT turn_id, repeats, toll FROM worst_repeats
        WHERE cause = $cause AND layer IS NOT DISTINCT FROM $layer
        ORDER BY repeats DESC, toll DESC NULLS LAST, turn_id
        LIMIT {EXAMPLES}
    """
    return [row["turn_id"] for row in summary.store.query(select, {"cause": cause, "layer": layer})]


def _retried(row: Row, failures: list[Row], turn_ids: list[str]) -> Finding:
    counts = [f" ({failure['calls']:,} times)" if failure["calls"] > 1 and failures[1:] else "" for failure in failures]
    after = listed([failure["provoked_by"] + count for failure, count in zip(failures, counts, strict=True)])
    commonest = failures[0]["provoked_by"] if failures else ""
    if commonest == "429":
        cure = "Send fewer requests at once, or raise the rate limit."
    elif "timeout" in commonest.lower():
        cure = "Check the client's timeout against `turnmeter report latency`."
    else:
        cure = "Find out why the requests fail."
    # A request that got an error status is not billed. One that timed out may be, with no count to price it by.
    refused = sum(failure["calls"] for failure in failures if failure["provoked_by"].isdigit())
    verb = "sent failed calls to another model" if row["cause"] == "fallback" else "retried failed calls"
    name = layers.name(row["layer"], row["cause"])
    return Finding(
        rule="fallback" if row["cause"] == "fallback" else "retry",
        title=f"{name.replace('the ', 'The ', 1)} {verb}",
        evidence=f"{counted(row['calls'], 'repeat')} after {after or 'a failure'},"
        f" {figure(row['share'], 'share')} of all calls, with {figure(row['backoff_ms'], 'ms')} of backoff.",
        fix=f"{cure} The cap is {layers.setting(row['layer'], row['cause'])}.",
        saving_usd=0.0 if row["cause"] != "fallback" and refused == row["calls"] else None,
        time_ms=row["time_ms"],
        turn_ids=turn_ids,
    )


def _stacks(summary: Summary) -> list[Row]:
    """The longest chain of each pair of layers, with the sums over all of that pair's chains."""
    return summary.store.query("""
        SELECT * FROM (
            SELECT
                turn_id, outer_tries, inner_tries, attempts, outer_layer, inner_layer, provoked_by,
                count(*) OVER pair AS chains,
                sum(attempts - 1) OVER pair AS repeats,
                round(sum(time_ms) OVER pair, 2) AS all_ms,
                row_number() OVER (PARTITION BY outer_layer, inner_layer ORDER BY attempts DESC, turn_id) AS place
            FROM retry_stacks
            WINDOW pair AS (PARTITION BY outer_layer, inner_layer)
        ) AS ranked
        WHERE place = 1
        ORDER BY outer_layer, inner_layer
    """)


def _stacked(row: Row) -> Finding:
    outer, inner = row["outer_layer"], row["inner_layer"] or "stainless"
    exact = row["attempts"] == row["outer_tries"] * row["inner_tries"]
    up_to = "" if exact else "up to "
    others = f" The layers stacked on {row['chains']:,} requests." if row["chains"] > 1 else ""
    return Finding(
        rule="stacked_retries",
        title=f"Two retry layers multiply: {up_to}{row['outer_tries']} x {row['inner_tries']}",
        evidence=f"After {row['provoked_by'] or 'a failure'}, one request was sent {row['attempts']} times:"
        f" {row['outer_tries']} tries by {layers.name(outer)}, each {up_to}{row['inner_tries']} by"
        f" {layers.name(inner)}.{others}",
        fix=f"Keep one layer: switch off either {layers.setting(inner)} or {layers.setting(outer)}.",
        time_ms=row["all_ms"],
        turn_ids=[row["turn_id"]],
    )
