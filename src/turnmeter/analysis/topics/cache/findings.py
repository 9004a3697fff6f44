"""Money that the prompt cache, or compacting too soon, let slip."""

from collections.abc import Iterator

from turnmeter.analysis.flagged import EXAMPLES, example
from turnmeter.analysis.savings import NO_CLAIM
from turnmeter.analysis.summary import Summary
from turnmeter.analysis.topics.cache.compactions import compactions
from turnmeter.analysis.topics.cache.losses import FEWEST_CALLS, breaks, uncached
from turnmeter.billing.caching import SMALLEST_TOKENS
from turnmeter.report import Finding, Row, counted, figure, listed
from turnmeter.simulator import Change
from turnmeter.simulator.changes import MENDS
from turnmeter.simulator.misses import UNKNOWN

_COMPACTABLE_TOKENS = 2048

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
        "Before a long pause, summarise the history or end the session. The next call pays for all of it again.",
    ),
    UNKNOWN: (
        "of something that the record does not show",
        "Look for a setting that varies between calls, such as tool_choice or thinking, and send a conversation to"
        " one region and account. A cache that the provider manages can also just miss.",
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
        lambda call: not call.embedding and ((call.input_tokens or 0) >= SMALLEST_TOKENS or call.cache_read_tokens)
    )


def wrote(summary: Summary) -> bool:
    return summary.any(lambda call: not call.embedding and call.cache_write_tokens)


def could_compact(summary: Summary) -> bool:
    """Whether any context was large enough for it to matter."""
    return summary.store.any(f"cache_groups WHERE largest_input >= {_COMPACTABLE_TOKENS}")


def rewritten_at(row: Row) -> list[str]:
    first, last = row.get("first_message"), row.get("last_message")
    return [f"at message {first}" if first == last else f"at messages {first} to {last}"] if first else []


def cache_breaks(summary: Summary) -> Iterator[Finding]:
    for row in breaks(summary) if could_cache(summary) else ():
        cause, (reason, fix) = row["cause"], _BREAKS[row["cause"]]
        claim = summary.savings.claim(Change.fixing(cause)) if cause in MENDS else NO_CLAIM
        if cause == "probably_expired":
            if row["longer_lifetime"] and summary.is_worth(claim["saving_usd"], row["tokens"]):
                fix = f"Ask for the longer cache lifetime, with {row['longer_lifetime']}."
            else:  # it has it already, or its dearer writes would cost more than the misses
                claim = NO_CLAIM
        elif cause == "history_rewritten" and not summary.is_worth(claim["saving_usd"]):
            claim = NO_CLAIM  # keeping every message would cost more, but trimming less often would not
        if summary.is_worth(claim["saving_usd"] or row["cost_usd"], row["tokens"]):
            where = [f"after a change {place}" for place in rewritten_at(row)]
            yield Finding(
                rule=cause,
                title=f"{counted(row['calls'], 'call')} missed the cache because {reason}",
                evidence=" ".join([f"About {figure(row['tokens'])} tokens were paid for afresh", *where]) + ".",
                fix=fix,
                cost_usd=row["cost_usd"],
                turn_ids=example(row),
                **claim,
            )


def uncached_prefixes(summary: Summary) -> Iterator[Finding]:
    """Marks alone would only add the premium on writes where the prefix keeps changing, so that fix comes with them."""
    savings = summary.savings
    for row in uncached(summary)[:EXAMPLES] if could_cache(summary) else ():
        alone = Change.fixing(f"not_cached:{row['subject']}")
        together = alone | Change.fixing(*row["breaks"])
        needed = row["breaks"] if summary.is_worth((savings.of(together) or 0) - (savings.of(alone) or 0)) else []
        claim = savings.claim(together if needed else alone)
        if summary.is_worth(claim["saving_usd"]):
            also = f" It could not have been, since {listed([_BREAKS[cause][0] for cause in needed])}."
            yield Finding(
                rule="not_cached",
                title=f"A repeated prefix is not being cached for {row['subject']}",
                evidence=f"{counted(row['calls'], 'call')} each repeated about {figure(row['tokens'] / row['calls'])}"
                f" tokens of an earlier one, and none of that was cached.{also * bool(needed)}",
                fix=" ".join([*(_BREAKS[cause][1] for cause in needed), _how_to_cache(row)]),
                cost_usd=row["cost_usd"],
                turn_ids=example(row),
                **claim,
            )


def _how_to_cache(row: Row) -> str:
    """Never what the request does already."""
    if row["marks_opening"]:
        return "The system prompt is marked for the cache, and the history is not. Mark the last message too."
    if row["asked"]:
        return (
            f"The request asks for caching, and gets none. Check that {row['minimum_tokens']:,} unchanging tokens come"
            " first, ahead of any mark, and that the host or gateway caches this model."
        )
    return _MARKERS.get(row["api"], "Switch on the provider's prompt caching, or set a prompt_cache_key.")


def unread_writes(summary: Summary) -> Iterator[Finding]:
    """A longer conversation cannot know which call is its last, so only single calls are blamed."""
    select = f"SELECT * FROM unread_writes WHERE alone AND calls >= {FEWEST_CALLS}"
    for row in summary.store.query(select) if wrote(summary) else ():
        claim = summary.savings.claim(Change.fixing("written_never_read"))
        if summary.is_worth(claim["saving_usd"]):
            yield Finding(
                rule="written_never_read",
                title=f"{counted(row['calls'], 'call')} paid to cache what was never read",
                evidence=f"They wrote {figure(row['tokens'])} tokens, and no call continued their conversations.",
                fix="Put the cache marker after the part that requests share, and before the part that varies.",
                cost_usd=row["cost_usd"],
                turn_ids=example(row),
                **claim,
            )


def early_compactions(summary: Summary) -> Iterator[Finding]:
    rows = compactions(summary) if could_cache(summary) else []
    priced = [row for row in rows if row["kind"] != "restart" and row["net_usd"] is not None]
    early = sorted((row for row in priced if not row["paid_off"]), key=lambda row: row["net_usd"])
    lost_usd = round(-sum(row["net_usd"] for row in priced), 9)
    if len(early) >= FEWEST_CALLS and summary.is_worth(lost_usd):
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
