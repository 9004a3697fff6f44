"""Public rates, from the data that genai-prices bundles. Slow to import, and never online."""

import re
from calendar import timegm
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, time
from decimal import Decimal

from genai_prices import types
from genai_prices.data_snapshot import get_snapshot

from turnmeter.prices.rates import DAY, Basis, Edges, Rate

_RATE_KEYS = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cache_read": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "cache_write_1h": "cache_write_1h_mtok",
    "input_audio": "input_audio_mtok",
    "output_audio": "output_audio_mtok",
    "web_searches": "web_searches_kcount",
    "requests": "requests_kcount",
}
# The list tells most makers by a model's name, but not those of embeddings or of Bedrock's ids.
_MAKERS_NOT_TOLD_BY_NAME = ("aws", "google", "openai", "voyageai")
# What may follow a listed name without making it another model: a date, a revision or a release channel.
_RELEASE = re.compile(r"(?:[-@:_](?:\d{3,8}|\d\d-\d\d|\d\d-\d{4}|v\d+|0|latest|preview|exp))*")


@dataclass(frozen=True)
class Listed:
    model: types.ModelInfo
    basis: Basis
    service_tier: str | None

    def edges(self) -> Edges:
        edges = Edges(set(), set(), set())
        prices = self.model.prices
        dated = prices if isinstance(prices, list) else [types.ConditionalPrice(prices=prices)]
        entries: list[types.ConditionalPrice | types.PriceVariant] = [*dated, *(self.model.price_variants or ())]
        for entry in entries:
            if isinstance(entry.constraint, types.StartDateConstraint):
                edges.days.add(timegm(entry.constraint.start_date.timetuple()))
            elif entry.constraint:
                edges.times_of_day.update(map(_seconds, (entry.constraint.start_time, entry.constraint.end_time)))
            for price in vars(entry.prices).values():
                if isinstance(price, types.TieredPrices):
                    edges.input_tokens.update(tier.start + 1 for tier in price.tiers)
        return edges

    def rate(self, at: int, input_tokens: int) -> Rate | None:
        # The list files Anthropic's fast mode under `speed`; it is recorded as the tier "fast".
        context = dict.fromkeys(("service_tier", "speed"), self.service_tier) if self.service_tier else None
        prices = vars(self.model.get_prices(datetime.fromtimestamp(at, UTC), context))
        given = {name: _at_size(prices[key], input_tokens) for name, key in _RATE_KEYS.items() if key in prices}
        known = {name: rate for name, rate in given.items() if rate is not None}
        return Rate.of(self.basis, known) if known.keys() & {"input", "output"} else None


def find(host: str | None, model: str, service_tier: str | None) -> Listed | None:
    """A known host is priced from its own list alone. Any other is taken for a gateway to the model's maker."""
    snapshot, name = get_snapshot(), model.lower()
    with suppress(LookupError):
        return _on_list(snapshot.find_provider(None, None, f"https://{host}/"), name, "provider", service_tier)
    for candidate in (name, name.rpartition("/")[2]):
        with suppress(LookupError):
            if listed := _on_list(snapshot.find_provider(candidate, None, None), candidate, "maker", service_tier):
                return listed
    makers = (provider for provider in snapshot.providers if provider.id in _MAKERS_NOT_TOLD_BY_NAME)
    return next(filter(None, (_on_list(maker, name, "maker", service_tier) for maker in makers)), None)


def _on_list(provider: types.Provider, name: str, basis: Basis, service_tier: str | None) -> Listed | None:
    model = provider.find_model(name, all_providers=get_snapshot().providers)
    if model is None or _is_neighbour(name, model):
        return None
    is_own = any(model is own for own in provider.models)  # a reseller does not share the maker's tiers
    return Listed(model, basis, service_tier if is_own else None)


def _is_neighbour(name: str, model: types.ModelInfo) -> bool:
    """The list matches many names by their start, which would give `m-4.7` and `m-4-mini` the price of `m-4`."""
    if name == model.id.lower() or "ft:" in name or ".ft-" in name:  # a fine-tune ends in its owner's own words
        return False
    stems = list(_stems(model.match, name))
    return bool(stems) and not any(_is_release_of(name, stem) for stem in stems)


def _stems(rule: types.MatchLogic, name: str) -> Iterator[str]:
    """The part of the name that each matching rule spells out."""
    if not rule.is_match(name):
        return
    if isinstance(rule, types.ClauseOr | types.ClauseAnd):
        for clause in rule.or_ if isinstance(rule, types.ClauseOr) else rule.and_:
            yield from _stems(clause, name)
    elif isinstance(rule, types.ClauseStartsWith):
        yield rule.starts_with.lower()
    elif isinstance(rule, types.ClauseContains):
        yield rule.contains.lower()
    else:
        yield name


def _is_release_of(name: str, stem: str) -> bool:
    rest = name.partition(stem)[2]
    # A stem may stop inside the release, as in `m-4@` or `m-4-2025`.
    opening = re.search(r"[-@:_](?:\d*|v\d+)$", stem)
    return bool(_RELEASE.fullmatch(rest) or (opening and _RELEASE.fullmatch(opening[0] + rest)))


def _at_size(price: Decimal | types.TieredPrices | None, input_tokens: int) -> float | None:
    if isinstance(price, types.TieredPrices):
        price = next((tier.price for tier in reversed(price.tiers) if input_tokens > tier.start), price.base)
    return None if price is None else float(price)


def _seconds(moment: time) -> int:
    offset = moment.utcoffset()
    local = moment.hour * 3600 + moment.minute * 60 + moment.second
    return (local - (int(offset.total_seconds()) if offset else 0)) % DAY
