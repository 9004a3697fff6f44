"""The bill of a call. Budgets, receipts, `check` and SQL all have it from the rules in `billing.rules`."""

from msgspec import Struct

from turnmeter.billing import rules
from turnmeter.billing.rules import CHARS_PER_TOKEN
from turnmeter.events.calls import Call, Usage
from turnmeter.prices import PriceList, configured
from turnmeter.prices.rates import NO_RATE, Rate

__all__ = ["CHARS_PER_TOKEN", "HIGH_RATE", "Bill", "bill", "cost_usd", "expected_usd", "tokens"]

# What a budget charges where there is no price. It is above what all but a few "pro" models cost.
HIGH_RATE = Rate.of(
    None,
    {"input": 15, "output": 75, "cache_read": 1.5, "cache_write": 30, "input_audio": 40, "output_audio": 80}
    | {"web_searches": 35, "file_searches": 2.5, "search_units": 5, "characters": 100, "audio_hours": 5},
)
_ITEM_USD = 0.05  # for a call with a fee that has no rate, such as a code container's
_MEDIA_USD = 0.25  # for an image that has no count, and whose size therefore tells nothing
_MEDIA_ITEMS = ("images", "image_generation")
_NO_USAGE = Usage()


class Bill(Struct, gc=False):
    """All but the last are also columns of `calls`."""

    cost_usd: float | None
    cost_missing: bool
    usage_missing: bool
    unpriced_model: str | None
    unpriced_item: str | None
    budget_usd: float  # the cost, with an estimate for whatever is missing from it


def bill(call: Call, prices: PriceList | None = None) -> Bill:
    usage, prices = call.usage or _NO_USAGE, prices or configured()
    missing = rules.usage_missing(call, usage)
    if call.reported_cost_usd is not None:
        return Bill(call.reported_cost_usd, False, missing, None, None, call.reported_cost_usd)
    own = _rate(prices, call, call.model, usage)
    costs, models, items, estimate = [], [], [], 0.0
    for part in call.usage_by_model or (usage,):
        model = part.model or call.model
        rate = own if part is usage else _rate(prices, call, model, part)
        if rules.is_priced(part, rate):
            costs.append(_usd(part, rate))
        elif rules.is_unpriced(part, rate, missing):
            models.append(model or "")
            estimate += _usd(part, HIGH_RATE)
        if unlisted := rules.unlisted_item(part, rate):
            items.append(unlisted)
            estimate += _ITEM_USD if unlisted.endswith("searches") else costs[-1]  # a dearer rate is about double
    model, item = min(models) if models else None, call.unpriced_item or (min(items) if items else None)
    if incomplete := rules.cost_missing(call, own, missing, model, item):
        estimate += _estimate_usd(call, usage, own if own.by_token else HIGH_RATE, missing)
    known = sum(costs)
    return Bill(known if costs else None, incomplete, missing, model, item, known + estimate)


def expected_usd(call: Call, input_tokens: int, output_tokens: int, prices: PriceList | None = None) -> float:
    """The `budget_usd` of a call that is yet to be sent, if it uses this much plain text."""
    rate = (prices or configured()).rate(call.host, call.model, rules.tier(call), None, call.started_at, input_tokens)
    if not (rate and rate.by_token):
        rate = HIGH_RATE
    usd = rules.estimated_usd(input_tokens, output_tokens, rate) + rate.requests / 1e3
    return 2 * usd if rate.stands_in_for else usd


def tokens(call: Call) -> int:
    """In and out, with an estimate for those that were not reported."""
    usage = call.usage or _NO_USAGE
    if usage.input_tokens is not None and usage.output_tokens is not None:
        return usage.input_tokens + usage.output_tokens
    counts = usage.input_tokens, usage.output_tokens, *_estimates(call, usage, rules.usage_missing(call, usage))
    return sum(filter(None, counts))


def cost_usd(
    host: str | None, model: str | None, service_tier: str | None, started_at: float, usage: Usage
) -> float | None:
    """What these counts would cost, or None if the model has no rates for tokens."""
    rate = configured().rate(host, usage.model or model, service_tier, None, started_at, usage.input_tokens or 0)
    return _usd(usage, rate) if rate and rate.by_token else None


def _rate(prices: PriceList, call: Call, model: str | None, usage: Usage) -> Rate:
    return (
        prices.rate(call.host, model, rules.tier(call), call.region, call.started_at, usage.input_tokens or 0)
        or NO_RATE
    )


def _usd(usage: Usage, rate: Rate) -> float:
    return rules.input_usd(usage, rate) + rules.output_usd(usage, rate) + rules.fees_usd(usage, rate)


def _estimates(call: Call, usage: Usage, missing: bool) -> tuple[int | None, int | None]:
    return rules.estimated_input_tokens(call, usage, missing), rules.estimated_output_tokens(call, usage, missing)


def _estimate_usd(call: Call, usage: Usage, rate: Rate, missing: bool) -> float:
    """For the tokens that were not reported, and for a fee that the reply only named."""
    if call.unpriced_item in _MEDIA_ITEMS or (missing and call.api in _MEDIA_ITEMS and rules.may_be_billed(call)):
        fee = _MEDIA_USD
    else:
        fee = _ITEM_USD if call.unpriced_item else 0
    return fee + rules.estimated_usd(*_estimates(call, usage, missing), rate)
