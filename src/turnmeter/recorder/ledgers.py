"""What a turn has spent against one budget."""

from functools import cache

from msgspec import Struct

from turnmeter import billing, prices
from turnmeter.budgets import Budget, Receipt
from turnmeter.errors import TurnmeterError
from turnmeter.events.calls import Call
from turnmeter.events.turns import Limit
from turnmeter.recorder.clock import Clock
from turnmeter.recorder.process import warn_once

_RECEIPT_CALLS = 20


class Ledger(Struct, gc=False, eq=False):
    budget: Budget
    clock: Clock
    started: float
    depth: int  # that of the turn which it stops
    calls: int = 0
    tokens: int = 0
    cost_usd: float = 0.0
    estimated: bool = False  # part of the cost is
    latest_calls: tuple[Call, ...] = ()
    breached: tuple[tuple[Limit, bool], ...] = ()

    def has_room(self) -> bool:
        """True if no limit is reached, which is quicker to tell than which one is."""
        budget = self.budget
        return (
            (budget.max_calls is None or self.calls < budget.max_calls)
            and (budget.max_tokens is None or self.tokens < budget.max_tokens)
            and (budget.max_usd is None or self.cost_usd < budget.max_usd)
            and (budget.max_seconds is None or self.clock.monotonic() - self.started < budget.max_seconds)
        )

    def spent(self, limit: Limit) -> float:
        if limit == "calls":
            return self.calls
        if limit == "seconds":
            return self.clock.monotonic() - self.started
        return self.tokens if limit == "tokens" else self.cost_usd

    def add(self, call: Call) -> None:
        self.latest_calls = (*self.latest_calls[1 - _RECEIPT_CALLS :], call)
        self.tokens += billing.tokens(call)
        if self.budget.max_usd is not None:
            bill = _bill(call)
            self.cost_usd += bill.budget_usd
            if bill.cost_missing:
                self.estimated = True
                _say_why(call, bill)

    def take_back(self, call: Call) -> None:
        """Remove what a call was estimated at, now that its usage is known."""
        self.latest_calls = tuple(each for each in self.latest_calls if each is not call)
        self.tokens -= billing.tokens(call)
        if self.budget.max_usd is not None:
            self.cost_usd -= _bill(call).budget_usd

    def receipt(self, turn_id: str, turn_name: str | None) -> Receipt:
        return Receipt(
            turn_id=turn_id,
            turn_name=turn_name,
            calls=self.calls,
            tokens=self.tokens,
            cost_usd=None if self.budget.max_usd is None else self.cost_usd,
            estimated=self.estimated,
            seconds=self.clock.monotonic() - self.started,
            latest_calls=self.latest_calls,
        )


def _bill(call: Call) -> billing.Bill:
    try:
        return billing.bill(call)
    except (TurnmeterError, ImportError) as error:
        warn_once("no_prices", f"every model counts as unpriced: {error}")
        return billing.bill(call, _no_prices())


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
