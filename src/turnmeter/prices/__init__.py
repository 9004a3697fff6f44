"""What tokens cost: the user's own rates over the public list of genai-prices, by date, tier and request size."""

from functools import cache

from turnmeter.events.calls import Usage
from turnmeter.prices.rates import Rate
from turnmeter.prices.schedule import Band, PriceList

__all__ = ["Band", "PriceList", "Rate", "cost_usd"]

_price_list = cache(PriceList.from_settings)


def cost_usd(
    host: str | None, model: str | None, service_tier: str | None, started_at: float, usage: Usage
) -> float | None:
    """The cost of the counts that `usage` holds, or None if the model is unpriced. Settings are read once."""
    for band in _price_list().bands(host, usage.model or model, service_tier):
        if band.holds(started_at, usage.input_tokens or 0):
            return band.rate.cost_usd(usage)
    return None
