"""The prices that a call would have had on another model, or at another size."""

from functools import lru_cache

from turnmeter.errors import TurnmeterError
from turnmeter.prices import PriceList, configured
from turnmeter.simulator.calls import Call, Prices


def prices_for(call: Call, own: Prices, model: str | None, tokens: float) -> Prices:
    if model is None and (call.band_from_tokens <= tokens < call.band_to_tokens or tokens == call.context_size):
        return own
    hour = call.started_s // 3600 * 3600
    if model is None:
        real, changed = (
            listed(call.host, call.model, call.service_tier, hour, _rounded(size))
            for size in (call.context_size, tokens)
        )
        if real == changed or not (real and changed):
            return own
        return Prices(*[price * new / old if old else new for price, old, new in zip(own, real, changed, strict=True)])
    size = _rounded(tokens)
    if found := listed(call.host, model, call.service_tier, hour, size) or listed(None, model, None, hour, size):
        return found
    raise TurnmeterError(f"{model} is unpriced. Add its rates under [[prices]] in turnmeter.toml.")


def listed(host: str | None, model: str | None, tier: str | None, at: float, tokens: int) -> Prices | None:
    return _listed(configured(), host, model, tier, at, tokens)


@lru_cache(maxsize=65_536)
def _listed(
    prices: PriceList, host: str | None, model: str | None, tier: str | None, at: float, tokens: int
) -> Prices | None:
    rate = prices.rate(host, model, tier, None, at, tokens)
    if not (rate and rate.by_token):
        return None
    each = rate.input, rate.cache_read, rate.cache_write, rate.cache_write_1h, rate.output
    return Prices(*[price / 1e6 for price in each])


def _rounded(tokens: float) -> int:
    """Up, to the thousands at which bands end."""
    return int(-(-tokens // 1000) * 1000)
