"""The first list: a model's entry in genai-prices. Slow to import, and never online."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, time
from decimal import Decimal

from genai_prices import types

from turnmeter.prices import updates
from turnmeter.prices.rates import DAY, TOKEN_RATES, Basis, Edges, midnight

_RATE_KEYS = {
    **{name: f"{name}_mtok" for name in TOKEN_RATES},
    "cache_read_audio": "cache_audio_read_mtok",
    "cache_read_image": "cache_image_read_mtok",
    "reasoning": "output_reasoning_mtok",
    "requests": "requests_kcount",
    "web_searches": "web_searches_kcount",
    "file_searches": "storage_searches_kcount",
    "characters": "input_mchars",
    "audio_hours": "audio_hours",
}
# The list files Anthropic's fast mode under `speed` and batches under `processing`. We record both as tiers.
_TIER_KEYS = ("service_tier", "speed", "processing")
_RESOLD_AT_LIST_PRICE = ("openai", "anthropic")
# Hosts that sell at the prices of a host that the list knows.
_ALIASES = {r"\w+\.api\.openai\.com": "api.openai.com", r"api\.together\.ai": "api.together.xyz"}
# The list tells most makers by a model's name, but not those of embeddings or of Bedrock's ids.
_MAKERS_NOT_TOLD_BY_NAME = ("aws", "google", "openai", "voyageai")
# What may follow a listed name without making it another model: a date, a revision or a release channel.
_RELEASE = re.compile(r"(?:[-@:_](?:\d{3,8}|\d\d-\d\d|\d\d-\d{4}|v\d+|0|latest|preview|exp))*")


@dataclass(frozen=True)
class Listed:
    model: types.ModelInfo
    basis: Basis
    provider: str
    source: str
    borrowed: bool  # from the model's maker, by a reseller that sets prices of its own

    def edges(self) -> Edges:
        edges = Edges(set(), set(), set())
        prices = self.model.prices
        dated = prices if isinstance(prices, list) else [types.ConditionalPrice(prices=prices)]
        entries: list[types.ConditionalPrice | types.PriceVariant] = [*dated, *(self.model.price_variants or ())]
        for entry in entries:
            if isinstance(entry.constraint, types.StartDateConstraint):
                edges.days.add(midnight(entry.constraint.start_date))
            elif entry.constraint:
                edges.times_of_day.update(map(_seconds, (entry.constraint.start_time, entry.constraint.end_time)))
            for price in vars(entry.prices).values():
                if isinstance(price, types.TieredPrices):
                    edges.input_tokens.update(tier.start + 1 for tier in price.tiers)
        return edges

    def lists(self, tier: str) -> bool:
        return any(tier in map(variant.when.get, _TIER_KEYS) for variant in self.model.price_variants or ())

    def rates(self, at: int, input_tokens: int, tier: str | None) -> dict[str, float]:
        context = dict.fromkeys(_TIER_KEYS, tier) if tier else None
        prices = vars(self.model.get_prices(datetime.fromtimestamp(at, UTC), context))
        given = {name: _at_size(prices[key], input_tokens) for name, key in _RATE_KEYS.items() if key in prices}
        return {name: rate for name, rate in given.items() if rate is not None}


def provider_at(host: str | None) -> types.Provider | None:
    host = next((alias for pattern, alias in _ALIASES.items() if re.fullmatch(pattern, host or "")), host)
    with suppress(LookupError):
        return updates.current().snapshot.find_provider(None, None, f"https://{host}/")
    return None


def find(host: str | None, name: str) -> Listed | None:
    """On the host's own list or, for a host that has none, on the maker's. `name` is in lower case."""
    snapshot = updates.current().snapshot
    if provider := provider_at(host):
        found = _on_list(provider, name, "provider")
        return _not_rerouted(found) if found and "aiplatform" in (host or "") else found
    for candidate in (name, name.rpartition("/")[2]):
        with suppress(LookupError):
            if listed := _on_list(snapshot.find_provider(candidate, None, None), candidate, "maker"):
                return listed
    makers = (provider for provider in snapshot.providers if provider.id in _MAKERS_NOT_TOLD_BY_NAME)
    return next(filter(None, (_on_list(maker, name, "maker") for maker in makers)), None)


def _on_list(provider: types.Provider, name: str, basis: Basis) -> Listed | None:
    snapshot, source = updates.current()
    model = provider.find_model(name, all_providers=snapshot.providers)
    if model is None or _is_neighbour(name, model):
        return None
    owner = next(each.id for each in (provider, *snapshot.providers) if any(model is own for own in each.models))
    if owner != provider.id:  # a reseller does not share the maker's tiers
        model = replace(model, price_variants=None)
    return Listed(model, basis, provider.id, source, owner not in (provider.id, *_RESOLD_AT_LIST_PRICE))


def _not_rerouted(found: Listed) -> Listed:
    """One entry serves the Gemini API and Vertex, but only the first reroutes retired models, as its comment says."""
    model = found.model
    if "Vertex AI pricing is separate" not in (model.price_comments or "") or not isinstance(model.prices, list):
        return found
    undated = [variant for variant in model.price_variants or () if variant.constraint is None]
    return replace(found, model=replace(model, prices=model.prices[0].prices, price_variants=undated))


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
