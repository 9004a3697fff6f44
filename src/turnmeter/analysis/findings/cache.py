"""Money that the prompt cache, or compacting too soon, let slip."""

from collections.abc import Iterator

from turnmeter.analysis.findings.compactions import compactions
from turnmeter.analysis.findings.turns import EXAMPLES, example
from turnmeter.analysis.sums import sums
from turnmeter.report import Finding, Row, counted, figure
from turnmeter.store import Store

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


def _any_calls(store: Store, condition: str) -> bool:
    return store.any(f"call_groups WHERE NOT embedding AND ({condition})")


def could_cache(store: Store) -> bool:
    return _any_calls(store, f"input_tokens >= {_SMALLEST_CACHE_TOKENS} OR cache_read_tokens > 0")


def wrote(store: Store) -> bool:
    return _any_calls(store, "cache_write_tokens > 0")


def could_compact(store: Store) -> bool:
    """Whether any context was large enough to be worth the search."""
    large = f"usage.input_tokens >= {2 * _SMALLEST_CACHE_TOKENS} OR compaction IS NOT NULL"
    return store.any(f"call_events WHERE {large}")


def _has_stretches(store: Store) -> bool:
    """Most receipts are of one unbroken conversation, and are spared the search."""
    other = "coalesce(conversation_id <> (SELECT conversation_id FROM call_events LIMIT 1), true)"
    return store.any("cache_suspects") or store.any(f"call_events WHERE {other}")


def breaks(store: Store) -> list[Row]:
    """The breaks that cost something, by cause. A compaction breaks the cache on purpose, and is judged apart."""
    if not store.any("cache_suspects"):
        return []
    return store.query("""
        SELECT
            cache_break AS cause, count(*) AS calls, sum(lost_tokens) AS tokens,
            round(sum(lost_tokens * lost_rate), 9) AS cost_usd,
            min(rewritten_message) AS first_message, max(rewritten_message) AS last_message,
            max(turn_id) AS example_turn_id
        FROM cache_changes
        WHERE cut_by IS NULL AND lost_tokens > 0
        GROUP BY cache_break
        ORDER BY cost_usd DESC NULLS LAST, cause
    """)


def uncached(store: Store) -> list[Row]:
    """Agents that keep sending the same large prefix, and never read or write the cache."""
    return store.query(f"""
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


def matters(store: Store, cost_usd: float | None, tokens: float = 0) -> bool:
    """By its share of the money or, where that is unknown, of the input."""
    whole = sums(store)
    part, total = (tokens, whole["input_tokens"]) if cost_usd is None else (cost_usd, whole["cost_usd"])
    return part > 0 and part >= _WORTH_FIXING * (total or 0)


def cache_breaks(store: Store) -> Iterator[Finding]:
    for row in breaks(store) if could_cache(store) else ():
        if matters(store, row["cost_usd"], row["tokens"]):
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


def uncached_prefixes(store: Store) -> Iterator[Finding]:
    for row in uncached(store)[:EXAMPLES] if could_cache(store) else ():
        if row["cost_usd"] and matters(store, row["cost_usd"]):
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


def unread_writes(store: Store) -> Iterator[Finding]:
    """A longer conversation cannot know which call is its last, so only single calls are blamed."""
    for row in (
        store.query(f"SELECT * FROM cache_unread WHERE alone AND calls >= {_FEWEST_CALLS}") if wrote(store) else ()
    ):
        if matters(store, row["cost_usd"]):
            yield Finding(
                rule="written_never_read",
                title=f"{counted(row['calls'], 'call')} paid to cache what was never read",
                evidence=f"They wrote {figure(row['tokens'])} tokens, and no call continued their conversations.",
                fix="Put the cache marker after the part that requests share, and before the part that varies.",
                cost_usd=row["cost_usd"],
                turn_ids=example(row),
            )


def early_compactions(store: Store) -> Iterator[Finding]:
    rows = compactions(store) if could_cache(store) and _has_stretches(store) and could_compact(store) else []
    priced = [row for row in rows if row["kind"] != "restart" and row["net_usd"] is not None]
    early = sorted((row for row in priced if not row["paid_off"]), key=lambda row: row["net_usd"])
    lost_usd = round(-sum(row["net_usd"] for row in priced), 9)
    if len(early) >= _FEWEST_CALLS and matters(store, lost_usd):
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
