"""What budgets charge for a call: once it has ended, and as an estimate before it is sent."""

from collections.abc import Callable
from functools import cache
from typing import TypeVar

from turnmeter import billing, prices
from turnmeter.budgets.amounts import NANO, NOTHING, Amount
from turnmeter.errors import TurnmeterError
from turnmeter.events.calls import Call
from turnmeter.recorder.process import warn_once

T = TypeVar("T")

# The characters in a token, and the tokens of a reply that the request does not cap lower.
_AT_MOST = 3, 4096
_AT_WORST = 1, 16_384  # as in Chinese, and the longest reply that GPT-4o can give
_LIKELY = billing.CHARS_PER_TOKEN, 300
_MEDIA_TOKENS = 1600


def charge(call: Call, priced: bool) -> tuple[Amount, bool]:
    """For a call that has ended, which was counted when it was sent; and whether the dollars are partly estimated."""
    if not priced:
        return (0, billing.tokens(call), 0), False
    billed = bill(call)
    if billed.cost_missing:
        _say_why(call, billed)
    return (0, billing.tokens(call), round(billed.budget_usd * NANO)), billed.cost_missing


def at_most(call: Call, prompt_chars: int, priced: bool, choices: int, sizes: tuple[int, int] = _AT_MOST) -> Amount:
    chars_per_token, uncapped = sizes
    return _estimate(call, prompt_chars // chars_per_token, choices * (call.max_output_tokens or uncapped), priced)


def at_worst(call: Call, prompt_chars: int, priced: bool, choices: int) -> Amount:
    return at_most(call, prompt_chars, priced, choices, _AT_WORST)


def likely(call: Call, prompt_chars: int, priced: bool) -> Amount:
    chars_per_token, usual = _LIKELY
    return _estimate(call, prompt_chars // chars_per_token, min(call.max_output_tokens or usual, usual), priced)


def excess(actual: Amount, estimated: Amount, so_far: Amount = NOTHING) -> Amount:
    """The most by which an estimate has fallen short."""
    return 0, max(actual[1] - estimated[1], so_far[1]), max(actual[2] - estimated[2], so_far[2])


def _estimate(call: Call, text_tokens: int, output_tokens: int, priced: bool) -> Amount:
    input_tokens = 1 + text_tokens + call.media_count * _MEDIA_TOKENS
    output_tokens *= not call.embedding
    usd = _with_prices(billing.expected_usd, call, input_tokens, output_tokens) if priced else 0
    return 0, input_tokens + output_tokens, round(usd * NANO)


def bill(call: Call) -> billing.Bill:
    return _with_prices(billing.bill, call)


def _with_prices(price: Callable[..., T], *arguments: object) -> T:
    try:
        return price(*arguments)
    except (TurnmeterError, ImportError) as error:
        warn_once("no_prices", f"every model counts as unpriced: {error}")
        return price(*arguments, _no_prices())


@cache
def _no_prices() -> prices.PriceList:
    return prices.PriceList(public=False)


def _say_why(call: Call, bill: billing.Bill) -> None:
    if bill.unpriced_model is not None:
        high = billing.HIGH_RATE
        warn_once(
            "unpriced_model",
            f"{bill.unpriced_model or 'a model'} has no price, so budgets charge a high estimate:"
            f" ${high.input:g} in and ${high.output:g} out per million tokens."
            " Run `turnmeter prices update`, or add its rates under [[prices]]",
        )
    elif bill.unpriced_item:
        warn_once("unpriced_item", f"no price is known for {bill.unpriced_item}, so budgets charge an estimate")
    elif call.outcome == "ok" and call.stream:
        warn_once(
            "usage_missing",
            "a stream carried no usage, so budgets charge an estimate, which may miss hidden reasoning."
            ' Pass stream_options={"include_usage": True}',
        )
