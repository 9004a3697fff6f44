"""What each origin cost. A block is charged on every call that carried it, at the price of its place in that prompt."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from itertools import groupby
from typing import TypeVar

from turnmeter.simulator.calls import Call, History, Prices, Thread

Key = TypeVar("Key", bound=Hashable)
Item = tuple[str, str | None]  # an origin and a tool
_FREE = Prices(0, 0, 0, 0, 0)


def spend(threads: Iterable[Thread], key: Callable[[Call], Key]) -> dict[Key, dict[Item, list[float]]]:
    """Tokens and dollars, for each key that calls have. The dollars add up to the known cost of those calls."""
    found: defaultdict[Key, dict[Item, list[float]]] = defaultdict(lambda: defaultdict(lambda: [0.0, 0.0]))
    for thread in threads:
        for (group, _), alike in groupby(thread, lambda call: (key(call), id(call.history))):
            calls = list(alike)
            _charge_messages(calls, calls[0].history, found[group])
            _charge_rest(calls, found[group])
    return found


def _prompt_usd(call: Call, tokens: float) -> float:
    """Of the prompt's first tokens."""
    return (call.prices or _FREE).prompt_usd(tokens, min(call.read, tokens), min(call.cached, tokens), call.long_share)


def _charge_rest(calls: list[Call], items: dict[Item, list[float]]) -> None:
    catalog, system, output, other = (items[origin, None] for origin in ("catalog", "system", "output", "other"))
    for call in calls:
        prices, catalog_usd, weight = call.prices or _FREE, _prompt_usd(call, call.catalog), call.weight
        catalog[0] += weight * call.catalog
        catalog[1] += weight * catalog_usd
        system[0] += weight * (call.opening - call.catalog)
        system[1] += weight * (_prompt_usd(call, call.opening) - catalog_usd)
        output[0] += weight * (call.output_tokens or 0)
        output[1] += weight * (call.output_tokens or 0) * prices.output
        other[0] += weight * (call.input_tokens - call.context_size)
        other[1] += weight * call.rest_usd


def _charge_messages(calls: list[Call], history: History, items: dict[Item, list[float]]) -> None:
    """Each call notes where its price changes, and one pass from the end then charges every block for all of them."""
    length, ends = calls[-1].length, history.ends
    carriers, rates, parts = ([0.0] * (length + 1) for _ in range(3))
    for call in calls:
        prices, weight = call.prices or _FREE, call.weight
        written = prices.written(call.long_share)
        carriers[call.length] += weight
        rates[call.length] += weight * prices.input
        for position, step in ((call.cached, written - prices.input), (call.read, prices.read - written)):
            if (tokens := position - call.opening) > 0:
                whole = bisect_right(ends, tokens, hi=call.length + 1) - 1
                rates[whole] += weight * step
                parts[whole] += weight * step * (tokens - ends[whole])
    times = rate = 0.0
    for n in range(length, 0, -1):
        times, rate, block = times + carriers[n], rate + rates[n], history.blocks[n - 1]
        item = items[block.origin, block.tool]
        item[0] += times * block.tokens
        item[1] += rate * block.tokens + parts[n - 1]
