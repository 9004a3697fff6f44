"""Money that the prompt cache, or compacting too soon, let slip."""

from collections.abc import Iterator

from turnmeter.analysis.flagged import EXAMPLES, example
from turnmeter.analysis.summary import Summary
from turnmeter.analysis.topics.cache.compactions import compactions
from turnmeter.report import Finding, Row, counted, figure

_SMALLEST_CACHE_TOKENS = 1024
_WORTH_FIXING = 0.02
_FEWEST_CALLS = 3  # to tell a habit from an accident

_BREAKS = {
    "tools_reordered": ("the tools came in a new order", "Sort the tools by name before each request."),
    "tools_changed": (
        "the tools changed",
        "Declare the same tools on every call. Defer the rare ones, or limit them by the provider's allowed tools.",
    ),
    "system_changed": (
        "the system prompt changed",
        "Move what varies, such as the time or an id, out of the system prompt and into the last message.",
    ),
    "history_rewritten": (
        "the history was rewritten",
        "Only append to the history. If it must be trimmed, drop a large part seldom, not a message on every call.",
    ),
    "model_changed": ("the model changed", "Keep a conversation on one model, and give side work a short prompt."),
    "probably_expired": (
        "it had probably expired",
        "Ask for the longer cache lifetime (ttl in cache_control, or prompt_cache_retention), if its price is less.",
    ),
}
_MARKERS = {
    # The request's own cache_control marks only its last message, which another conversation never reads.
    "anthropic": 'Put cache_control={"type": "ephemeral"} on the last block of the system prompt.'
    " If conversations go on, pass it on the request too.",
    "bedrock-converse": 'Add {"cachePoint": {"type": "default"}} after the system prompt and the last message.',
}


def could_cache(summary: Summary) -> bool:
    return summary.any(
        lambda call: (
            not call.embedding and ((call.input_tokens or 0) >= _SMALLEST_CACHE_TOKENS or call.cache_read_tokens)
        )
    )


def wrote(summary: Summary) -> bool:
    return summary.any(lambda call: not call.embedding and call.cache_write_tokens)


def could_compact(summary: Summary) -> bool:
    """Whether any context was large enough for it to matter."""
    return summary.store.any(f"cache_groups WHERE largest_input >= {2 * _SMALLEST_CACHE_TOKENS}")


def breaks(summary: Summary) -> list[Row]:
    """The breaks that cost something, by cause. A compaction breaks the cache on purpose, and is judged apart."""
    return summary.store.query("""
        SELECT
            lost_to AS cause, sum(calls) AS calls, sum(lost_tokens) AS tokens, round(sum(lost_usd), 9) AS cost_usd,
            min(first_message) AS first_message, max(last_message) AS last_message,
            max(lost_turn_id) AS example_turn_id
        FROM cache_groups
        WHERE lost_to IS NOT NULL
        GROUP BY lost_to
        ORDER BY cost_usd DESC NULLS LAST, cause
    """)


def uncached(summary: Summary) -> list[Row]:
    """Agents that keep sending the same large prefix, and never read or write the cache."""
    return summary.store.query(f"""
        SELECT
            agent, model, api, sum(uncached_calls) AS calls, round(sum(uncached_tokens)) AS tokens,
            round(sum(uncached_usd), 9) AS cost_usd, max(uncached_turn_id) AS example_turn_id
        FROM cache_groups
        GROUP BY agent, model, api
        HAVING sum(read_tokens + written_tokens) = 0 AND sum(uncached_calls) >= {_FEWEST_CALLS}
        ORDER BY cost_usd DESC NULLS LAST, agent, model, api
    """)


def subject(row: Row) -> str:
    return " on ".join(filter(None, [row["agent"], row["model"] or "a model with no name"]))


def rewritten_at(row: Row) -> list[str]:
    first, last = row.get("first_message"), row.get("last_message")
    return [f"at message {first}" if first == last else f"at messages {first} to {last}"] if first else []


def matters(summary: Summary, cost_usd: float | None, tokens: float = 0) -> bool:
    """By its share of the money or, where that is unknown, of the input."""
    whole = summary.totals
    part, total = (tokens, whole["input_tokens"]) if cost_usd is None else (cost_usd, whole["cost_usd"])
    return part > 0 and part >= _WORTH_FIXING * (total or 0)


def cache_breaks(summary: Summary) -> Iterator[Finding]:
    for row in breaks(summary) if could_cache(summary) else ():
        if matters(summary, row["cost_usd"], row["tokens"]):
            reason, fix = _BREAKS[row["cause"]]
            yield Finding(
                rule=row["cause"],
                title=f"{counted(row['calls'], 'call')} missed the cache because {reason}",
                evidence=" ".join([f"About {figure(row['tokens'])} tokens were paid for afresh", *_where(row)]) + ".",
                fix=fix,
                cost_usd=row["cost_usd"],
                turn_ids=example(row),
            )


def _where(row: Row) -> list[str]:
    return [f"after a change {place}" for place in rewritten_at(row)]


def uncached_prefixes(summary: Summary) -> Iterator[Finding]:
    for row in uncached(summary)[:EXAMPLES] if could_cache(summary) else ():
        if row["cost_usd"] and matters(summary, row["cost_usd"]):
            yield Finding(
                rule="not_cached",
                title=f"A stable prefix is not being cached for {subject(row)}",
                evidence=f"{counted(row['calls'], 'call')} each repeated about {figure(row['tokens'] / row['calls'])}"
                " tokens of an earlier one, and none read or wrote the cache.",
                fix=_MARKERS.get(row["api"], "Switch on the provider's prompt caching, or set a prompt_cache_key.")
                + " Some models cache nothing under 4,096 tokens.",
                cost_usd=row["cost_usd"],
                turn_ids=example(row),
            )


def unread_writes(summary: Summary) -> Iterator[Finding]:
    """A longer conversation cannot know which call is its last, so only single calls are blamed."""
    for row in (
        summary.store.query(f"SELECT * FROM unread_writes WHERE alone AND calls >= {_FEWEST_CALLS}")
        if wrote(summary)
        else ()
    ):
        if matters(summary, row["cost_usd"]):
            yield Finding(
                rule="written_never_read",
                title=f"{counted(row['calls'], 'call')} paid to cache what was never read",
                evidence=f"They wrote {figure(row['tokens'])} tokens, and no call continued their conversations.",
                fix="Put the cache marker after the part that requests share, and before the part that varies.",
                cost_usd=row["cost_usd"],
                turn_ids=example(row),
            )


def early_compactions(summary: Summary) -> Iterator[Finding]:
    rows = compactions(summary) if could_cache(summary) else []
    priced = [row for row in rows if row["kind"] != "restart" and row["net_usd"] is not None]
    early = sorted((row for row in priced if not row["paid_off"]), key=lambda row: row["net_usd"])
    lost_usd = round(-sum(row["net_usd"] for row in priced), 9)
    if len(early) >= _FEWEST_CALLS and matters(summary, lost_usd):
        worst = early[0]
        yield Finding(
            rule="early_compaction",
            title=f"{len(early):,} of {counted(len(priced), 'compaction')} cost more than they saved",
            evidence=f"The worst cost {figure(worst['fixed_usd'], 'usd')} to save {figure(worst['saving_usd'], 'usd')}"
            f" a call, and {counted(worst['calls_after'], 'call')} followed."
            + (" It is inferred from order and sizes." if worst["inferred"] else ""),
            fix="Compact at a larger context, or ask turnmeter.should_compact first.",
            cost_usd=lost_usd,
            turn_ids=[row["turn_id"] for row in early[:EXAMPLES] if row["turn_id"]],
        )
