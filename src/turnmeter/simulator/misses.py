"""Which calls read less from the cache than they could have, and why."""

from collections import Counter
from math import inf

from turnmeter.simulator.calls import Call, Thread

UNKNOWN = "cache_missed"
OF_THE_OPENING = ("system_changed", "tools_changed", "tools_reordered")
_NOTABLE_SHARE = 0.25  # of what could have been read; automatic caches always lag a little
_COMPACTED_SHARE, _COMPACTED_TOKENS = 0.3, 1024


def explain(threads: list[Thread], share: float) -> None:
    _time_openings(threads, share)
    habits = _habits(threads)
    cached = {call.subject for thread in threads for call in thread if call.cached}
    broken = {call.subject for thread in threads for call in thread if call.cache_break in OF_THE_OPENING}
    for thread in threads:
        unused, last = not any(call.cached for call in thread), None
        marks_opening = not unused and thread[0].rules.needs_marks and _leaves_history_out(thread)
        for call in thread:
            if last and not call.written_tokens:
                call.long_share = last.long_share
            if (unused or marks_opening) and call.reports_reads and not call.server_history:
                # Where caching needs no marks, only a subject that never reads, for no reason, is not using it.
                call.uncached = call.rules.needs_marks or not (call.subject in cached or call.subject in broken)
            if not (last and is_compacted(call, last)):
                call.cache_break = _cause(call, last, habits)
                if call.uncached:
                    _note_uncached(call, last)
                if call.reports_reads and (call.cached or not call.uncached):
                    _note_miss(call, last)
            last = call


def is_compacted(call: Call, last: Call) -> bool:
    """A compaction breaks the cache on purpose, and is judged apart."""
    return last.context_size - call.context_size >= max(_COMPACTED_SHARE * last.context_size, _COMPACTED_TOKENS)


def lifetime_s(call: Call) -> float:
    return (call.lasts_long and call.rules.long_lifetime_s) or call.rules.lifetime_s


def _leaves_history_out(thread: Thread) -> bool:
    """Whether the cached part stays as it is while the context grows."""
    cached, sizes = [call.cached for call in thread], [call.context_size for call in thread]
    return max(cached) - min(cached) < 0.1 * (max(sizes) - min(sizes)) and max(cached) <= min(sizes)


def _time_openings(threads: list[Thread], share: float) -> None:
    """Other sessions keep an opening warm, and a sample holds only its share of them."""
    sent: dict[tuple[str | None, int, int], float] = {}
    for call in sorted((call for thread in threads for call in thread), key=lambda call: call.started_s):
        key = call.model, call.catalog_chars, call.system_chars // 100  # a clock may vary in length
        call.idle_s, sent[key] = (call.started_s - sent.get(key, -inf)) * share, call.started_s


def _habits(threads: list[Thread]) -> dict[str, str]:
    """The break with which most of a subject's turns open. A worker cannot see it on the first call that it makes."""
    seen: dict[str, Counter[str | None]] = {}
    for thread in threads:
        for call in thread:
            if call.cause == "first" and (call.cache_break or call.stable_prefix_chars):
                seen.setdefault(call.subject, Counter())[call.cache_break] += 1
    commonest = {subject: breaks.most_common(1)[0][0] for subject, breaks in seen.items()}
    return {subject: cause for subject, cause in commonest.items() if cause and cause in OF_THE_OPENING}


def _cause(call: Call, last: Call | None, habits: dict[str, str]) -> str | None:
    if last is None or call.conversation_id != last.conversation_id:
        if last and call.model != last.model:
            return "model_changed"
        if last and call.catalog_chars != last.catalog_chars:
            return "tools_changed"
        if last and call.system_chars != last.system_chars:
            return "system_changed"
        if not (call.cache_break or call.stable_prefix_chars) and call.idle_s < inf and call.subject in habits:
            return habits[call.subject]
    if call.cache_break and (call.cache_break != "history_rewritten" or last is None):
        return call.cache_break
    if call.rewritten:
        return "history_rewritten"
    return "probably_expired" if last and call.started_s - last.started_s > lifetime_s(call) else None


def _note_uncached(call: Call, last: Call | None) -> None:
    if last and call.cache_break != "probably_expired":
        repeated: float = min(last.context_size, call.context_size)
    else:
        repeated = call.opening if call.idle_s <= lifetime_s(call) and call.repeats_opening else 0
    if repeated >= call.rules.minimum_tokens:
        call.uncached_tokens = max(repeated - call.cached, 0)


def _note_miss(call: Call, last: Call | None) -> None:
    if last:
        readable = min(last.cached if last.reports_writes else last.context_size, call.context_size)
    else:
        readable = call.opening if call.cache_break else 0
    lost = readable - readable % call.rules.step_tokens - call.read
    if call.reports_writes:  # what was not written would not have been read either
        lost = min(lost, call.written_tokens)
    is_sure = call.cache_break not in (None, "probably_expired")
    least = 1 if is_sure else max(_NOTABLE_SHARE * readable, call.rules.minimum_tokens)
    if readable >= call.rules.minimum_tokens and lost >= least:
        call.miss, call.missed_tokens = call.cache_break or UNKNOWN, lost


def above_a_read(call: Call, tokens: float) -> float | None:
    """What these tokens cost the call, over what they would have if it had read them."""
    if (prices := call.prices) is None:
        return None
    is_written = call.written_tokens and call.miss
    return tokens * ((prices.written(call.long_share) if is_written else prices.input) - prices.read)
