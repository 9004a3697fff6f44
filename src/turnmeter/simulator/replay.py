"""Bills threads again under a change.

Each real call shows how far its prompt was read and cached. Those two places move with the blocks, so the real marks
and misses are kept, and an empty change gives the real bill. The provider's rules decide only what a change alters.
"""

from collections.abc import Callable, Iterable
from functools import cache
from math import inf

from msgspec import Struct

from turnmeter.billing.caching import CacheRules, cache_rules
from turnmeter.simulator.calls import Block, Call, Thread
from turnmeter.simulator.changes import Change
from turnmeter.simulator.misses import OF_THE_OPENING, lifetime_s
from turnmeter.simulator.prompts import Prompt
from turnmeter.simulator.repricing import prices_for


class Bill(Struct):
    """Each call counts by its weight."""

    cost_usd: float = 0
    calls: float = 0
    input_tokens: float = 0
    cache_read_tokens: float = 0
    running_usd: list[float] = []  # the cost so far, after each thread


CatalogShare = Callable[[str | None, str | None], float]  # how much a change keeps of a catalog, for an agent


def replay(threads: Iterable[Thread], change: Change, catalog_share: CatalogShare = lambda id, agent: 1) -> Bill:
    """Calls of unknown cost are left out."""
    bill, cap, mends = Bill(), cache(change.cap), cache(change.mends)

    def tokens_of(block: Block) -> float:
        if block.repeat and mends(block.repeat):
            return 0
        if change.caps and block.origin == "tool_result" and (chars := cap(block.tool)) is not None:
            return block.tokens * chars / block.chars if block.chars > chars else block.tokens
        return block.tokens

    for thread in threads:
        _Replay(thread, change, mends, Prompt(change, tokens_of), bill).run(catalog_share)
        bill.running_usd.append(bill.cost_usd)
    return bill


class _Replay:
    def __init__(
        self, thread: Thread, change: Change, mends: Callable[[str | None], bool], prompt: Prompt, bill: Bill
    ) -> None:
        self._thread, self._change, self._mends, self._prompt, self._bill = thread, change, mends, prompt, bill
        self._left = 0.0  # how much the last call that was sent left in the cache
        self._lasts_long = mends("probably_expired")

    def run(self, catalog_share: CatalogShare) -> None:
        thread, prompt, change = self._thread, self._prompt, self._change
        last, most_read = None, inf
        for call, following in zip(thread, [*thread[1:], None], strict=True):
            prompt.move_to(call, last, catalog_share(call.catalog_id, call.agent))
            rules = cache_rules(change.model, None) if change.model else call.rules
            read, cached = self._use_cache(call, last, rules)
            read, last = min(read, most_read), call
            if following and following.repeat and self._mends(following.repeat):
                most_read = read  # the next call takes its place, and finds the cache as it did
                continue
            if change.compact_at and prompt.tokens > change.compact_at:
                read, cached = self._compact(call, rules, read, cached)
            self._left, most_read = self._charge(call, rules, prompt.tokens, read, cached), inf
            prompt.sent()

    def _use_cache(self, call: Call, last: Call | None, rules: CacheRules) -> tuple[float, float]:
        """How far the prompt is read, and how far it is left in the cache."""
        prompt, change = self._prompt, self._change
        if change.cache is False:
            return 0, 0
        switched_on = self._is_switched_on(call, rules)
        cached = prompt.place(call, call.cached) if call.reports_writes and not switched_on else prompt.tokens
        if call.uncached and not (switched_on or call.cached):
            cached = 0
        if len(self._thread) == 1 and (self._mends("written_never_read") or (switched_on and not change.cache)):
            is_shared = call.read or call.repeats_opening or call.idle_s == inf
            cached = min(cached, max(prompt.opening, prompt.place(call, call.read))) if is_shared else 0
        if switched_on or (call.miss and self._mends(call.miss)):
            read = max(self._ideal_read(call, last, rules), prompt.place(call, call.read))
        else:
            read = self._real_read(call, last)
        if prompt.is_reshaped:
            read = min(read, prompt.opening + prompt.common)
        return read, cached

    def _is_switched_on(self, call: Call, rules: CacheRules) -> bool:
        """Whether the change brings the cache to a call that could not show what it would do."""
        if self._change.model and not call.cached:
            was_too_small = rules.minimum_tokens <= call.context_size < call.rules.minimum_tokens
            if not rules.needs_marks and (call.rules.needs_marks or was_too_small):
                return True
        if self._change.cache:
            return call.uncached or (call.rules.needs_marks and call.cached < 0.9 * call.context_size)
        return call.uncached and self._mends(f"not_cached:{call.subject}")

    def _real_read(self, call: Call, last: Call | None) -> float:
        read, step = call.read, call.rules.step_tokens
        if read and read % step == 0 and step > 1:  # the prefix that matched ends somewhere in the next step
            read = last.context_size if last and 0 <= last.context_size - read < step else read + step / 2
        return self._prompt.place(call, read)

    def _ideal_read(self, call: Call, last: Call | None, rules: CacheRules) -> float:
        prompt, cause = self._prompt, None if self._mends(call.cache_break) else call.cache_break
        if cause in OF_THE_OPENING or cause == "model_changed":
            return prompt.catalog if cause == "system_changed" and not rules.needs_marks else 0
        lasts_s = (self._lasts_long and rules.long_lifetime_s) or max(rules.lifetime_s, lifetime_s(call))
        opening = prompt.opening if call.idle_s <= lasts_s else 0
        if last is None:
            return opening if call.repeats_opening else 0
        if call.started_s - last.started_s > lasts_s:
            return opening
        return min(self._left, prompt.opening + prompt.common)

    def _compact(self, call: Call, rules: CacheRules, read: float, cached: float) -> tuple[float, float]:
        """A summariser reads the earlier messages as this call would have, and its summary takes their place."""
        prompt, change = self._prompt, self._change
        earlier = prompt.earlier_tokens(call)
        if earlier <= (2 * change.summary_tokens if change.compacted_tokens is None else 0):
            return read, cached  # what makes it large is not the history
        tokens = prompt.opening + earlier
        self._charge(call, rules, tokens, min(read, tokens), min(read, tokens), change.summary_tokens)
        whole = cached > prompt.opening
        prompt.compact(call, change.summary_tokens if change.compacted_tokens is None else change.compacted_tokens)
        return min(read, prompt.opening), prompt.tokens if whole else cached

    def _charge(
        self, call: Call, rules: CacheRules, tokens: float, read: float, cached: float, summary: float | None = None
    ) -> float:
        """Gives how much is then in the cache."""
        least: float = rules.minimum_tokens
        step = rules.step_tokens
        if rules is call.rules:  # what the provider really did overrules its documents
            least, step = min(least, call.read or inf, call.cached or inf), 1 if call.read % step else step
        read = 0 if read < least - 1e-6 else read if step == 1 else (read + 1e-6) // step * step
        cached = 0 if cached < least - 1e-6 else max(cached, read)
        bill, weight = self._bill, call.weight
        bill.calls += weight
        bill.input_tokens += weight * tokens
        bill.cache_read_tokens += weight * read
        if summary is None:
            bill.cost_usd += weight * call.rest_usd
        if own := call.prices:
            prices = prices_for(call, own, self._change.model, tokens)
            long_share = 1 if self._lasts_long and rules.long_lifetime_s else call.long_share
            output = (call.output_tokens or 0) if summary is None else summary
            written_to = cached if call.reports_writes or prices.write > prices.input else read
            bill.cost_usd += weight * (prices.prompt_usd(tokens, read, written_to, long_share) + output * prices.output)
        return cached
