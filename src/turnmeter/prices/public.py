"""A model's public rates: those of genai-prices, with its gaps filled from the second list or else marked."""

import re
from dataclasses import dataclass

from turnmeter.prices import listed, supplement
from turnmeter.prices.listed import Listed
from turnmeter.prices.rates import STANDARD_TIERS, TOKEN_RATES, WIDER_KINDS, Basis, Edges, Rate
from turnmeter.prices.supplement import Entry, Rates

# No seller's discount for these is known to be over a half, so half of the standard rates is a lower bound.
_DISCOUNTED_TIERS = ("batch", "flex", "offpeak")
# https://developers.openai.com/api/docs/guides/your-data and https://cloud.google.com/vertex-ai/generative-ai/pricing
_REGIONAL_HOST = re.compile(r"\w+\.api\.openai\.com|(?!global)[\w-]+-aiplatform\..*|aiplatform\.\w+\.rep\..*")
# `inference_geo`: https://platform.claude.com/docs/en/about-claude/pricing#data-residency-pricing
_REGION_FACTORS = {"us": 1.1}
_ABROAD = re.compile(r"^(?:eu|apac|au|jp|ca|in|us-gov)\.")  # Bedrock's ids for other regions
# These ARNs end in a model's id: https://docs.aws.amazon.com/bedrock/latest/APIReference/API_runtime_Converse.html
_ARN_START = re.compile(r"^arn:[^/]*:(?:inference-profile|foundation-model)/")


@dataclass(frozen=True)
class Public:
    basis: Basis
    first: Listed | None
    second: Entry | None
    home: Entry | None  # the same model in the region whose prices the first list has
    tier: str | None
    region: str | None
    regional_host: bool
    sizes: dict[int, Rates]  # thresholds that only the second list has

    def edges(self) -> Edges:
        edges = self.first.edges() if self.first else Edges(set(), set(), set())
        edges.input_tokens.update(size + 1 for size in self.sizes)
        return edges

    def rate(self, at: int, input_tokens: int) -> Rate | None:
        second, lacking = self.second or Entry({}), None
        listed = self.first.rates(at, input_tokens, self.tier) if self.first else {}
        rates = dict(listed or second.rates)
        if not rates:
            return None
        if "output" in rates and "input" not in rates:
            lacking = "input_rates"
        if "input" in rates and second.rates.get("input"):
            scale = rates["input"] / second.rates["input"]
            rates = {kind: rate * scale for kind, rate in second.rates.items() if kind.startswith("cache")} | rates
        if self.home:
            rates = _like(rates, self.home.rates, second.rates)
        if passed := [size for size in self.sizes if input_tokens > size]:
            rates = _like(rates, second.rates, self.sizes[max(passed)])
        if self.tier and not (listed and self.first and self.first.lists(self.tier)):
            if self.tier in second.tiers:
                rates = _like(rates, second.rates, second.tiers[self.tier])
            else:
                rates, lacking = _times(rates, 0.5 if self.tier in _DISCOUNTED_TIERS else 1), f"{self.tier}_tier"
        if self.regional_host:
            rates, lacking = _times(rates, second.regional), lacking if self.second else "regional_rates"
        sources = [self.first.source] if listed and self.first else []
        sources += [supplement.table().source] if self.second and rates != listed else []
        if self.region:
            rates = _times(rates, _REGION_FACTORS.get(self.region, 1))
            lacking = lacking if self.region in _REGION_FACTORS else "regional_rates"
        return Rate.of(self.basis, rates, " and ".join(sources), lacking)


def find(host: str | None, model: str, tier: str | None, region: str | None) -> Public | None:
    """A known host is priced from its own lists. Any other is taken for a gateway to the model's maker."""
    name, seller = _ARN_START.sub("", model.lower()), supplement.seller_at(host)
    first = listed.find(host, name)
    second = supplement.find(seller, name) if seller else None
    if first and second and (first.basis == "maker" or first.borrowed):  # only the second has the seller's own price
        first = None
    elif first:
        second = second or supplement.find(seller, name, first.model.id.lower())
    elif not seller and not listed.provider_at(host):
        second = supplement.find(None, name, name.rpartition("/")[2])
    if not (first or second):
        return None
    # genai-prices has the thresholds of every seller but Bedrock.
    by_second = not first or (first.provider == "aws" and not first.edges().input_tokens)
    return Public(
        first.basis if first else "provider" if seller else "maker",
        first,
        second,
        supplement.find(seller, _ABROAD.sub("us.", name)) if first and second and _ABROAD.match(name) else None,
        None if tier in STANDARD_TIERS else tier,
        region,
        bool(_REGIONAL_HOST.fullmatch(host or "")),
        second.sizes if second and by_second else {},
    )


def _like(rates: Rates, standard: Rates, other: Rates) -> Rates:
    """`rates`, moved as `other` is from `standard`. A ratio outlives a change of price, and only one list has dates."""

    def ratio(kind: str) -> float:
        if standard.get(kind) and kind in other:
            return other[kind] / standard[kind]
        return ratio(WIDER_KINDS[kind]) if kind in WIDER_KINDS else 1

    return {kind: rate * ratio(kind) for kind, rate in rates.items()}


def _times(rates: Rates, factor: float) -> Rates:
    return {kind: rate * factor if kind in TOKEN_RATES else rate for kind, rate in rates.items()}
