"""Token counts, as replies and spans give them."""

from typing import Annotated, Any

from msgspec import Meta

from turnmeter.events.calls import Usage

Count = Annotated[int, Meta(ge=0, le=2**31 - 1)] | None
Amount = Annotated[float, Meta(ge=0, le=1e6)] | None  # of dollars or seconds

COUNTS = tuple(name for name in Usage.__struct_fields__ if name != "model")
# Gateways count reasoning with a tokenizer of their own, and may find a little more than the whole output.
_RECOUNT_SLACK = 1.25


def total(*counts: int | None) -> int | None:
    """The sum of the counts that were reported, or None if none was."""
    reported = [count for count in counts if count is not None]
    return sum(reported) if reported else None


def summed(usages: list[Usage], model: str | None = None) -> Usage:
    counts: dict[str, Any] = {name: total(*(getattr(usage, name) for usage in usages)) for name in COUNTS}
    return Usage(model=model, **counts)


def reconcile(usage: Usage, stated_total: int | None) -> Usage:
    """Make the input include the cache, and the output the reasoning, where the counts show that they do not.

    What a stated total has beyond input and output was left out of one of them: it is the cache if it is the cache's
    size, or if the cache does not fit in the input, and otherwise reasoning. Failing that, a part that is larger than
    its whole was left out of it.
    """
    sent, made, reasoned = usage.input_tokens, usage.output_tokens, usage.reasoning_tokens or 0
    if sent is not None and (stated_total != sent + (made or 0) or usage.cache_read_tokens or usage.cache_write_tokens):
        read, written = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
        cached, surplus = read + written, max((stated_total or 0) - sent - (made or 0), 0)
        if not cached:
            left_out = 0
        elif surplus:
            is_cache = cached > sent or (surplus != reasoned and surplus in (cached, cached + reasoned))
            left_out = min(cached, surplus) if is_cache else 0
        else:  # under a total, reads and writes may be the same tokens, as they are for Gemini at OpenRouter
            left_out = cached if (max(read, written) if stated_total else cached) > sent else 0
        usage.input_tokens = sent + left_out
        if surplus > left_out:
            usage.output_tokens = (made or 0) + surplus - left_out
            return usage
    if made is not None and reasoned > made * (_RECOUNT_SLACK if stated_total else 1):
        usage.output_tokens = made + reasoned
    return usage
