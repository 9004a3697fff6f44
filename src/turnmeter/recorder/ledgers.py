"""What a turn has spent against one budget."""

from collections.abc import Callable
from functools import cache

from msgspec import Struct

from turnmeter.budgets import Budget, Receipt
from turnmeter.errors import TurnmeterError
from turnmeter.events.calls import Call, Usage
from turnmeter.events.turns import Limit
from turnmeter.recorder.clock import Clock
from turnmeter.recorder.process import warn_once

CHARS_PER_TOKEN = 4
_RECEIPT_CALLS = 20


class Ledger(Struct, gc=False, eq=False):
    budget: Budget
    clock: Clock
    started: float
    depth: int  # that of the turn which it stops
    calls: int = 0
    tokens: int = 0
    cost_usd: float | None = 0.0
    latest_calls: tuple[Call, ...] = ()
    breached: tuple[tuple[Limit, bool], ...] = ()

    def has_room(self) -> bool:
        """True if no limit is reached, which is quicker to tell than which one is."""
        budget = self.budget
        return (
            (budget.max_calls is None or self.calls < budget.max_calls)
            and (budget.max_tokens is None or self.tokens < budget.max_tokens)
            and (budget.max_usd is None or (self.cost_usd is not None and self.cost_usd < budget.max_usd))
            and (budget.max_seconds is None or self.clock.monotonic() - self.started < budget.max_seconds)
        )

    def spent(self, limit: Limit) -> float | None:
        """None if it cannot be known."""
        if limit == "calls":
            return self.calls
        if limit == "seconds":
            return self.clock.monotonic() - self.started
        return self.tokens if limit == "tokens" else self.cost_usd

    def add(self, call: Call) -> None:
        self.latest_calls = (*self.latest_calls[1 - _RECEIPT_CALLS :], call)
        if call.usage is None and call.outcome == "error" and not call.reply_chars:
            return
        usage = _known_or_estimated(call)
        for each in usage:
            self.tokens += (each.input_tokens or 0) + (each.output_tokens or 0)
        if self.budget.max_usd is not None and self.cost_usd is not None:
            cost_usd = _cost_usd(call, usage)
            self.cost_usd = None if cost_usd is None else self.cost_usd + cost_usd

    def receipt(self, turn_id: str, turn_name: str | None) -> Receipt:
        return Receipt(
            turn_id=turn_id,
            turn_name=turn_name,
            calls=self.calls,
            tokens=self.tokens,
            cost_usd=None if self.budget.max_usd is None else self.cost_usd,
            seconds=self.clock.monotonic() - self.started,
            latest_calls=self.latest_calls,
        )


def _known_or_estimated(call: Call) -> tuple[Usage, ...]:
    """A stream without usage is not free, so it is charged by size."""
    usage = call.usage
    if usage and usage.input_tokens is not None and (usage.output_tokens is not None or call.embedding):
        return call.usage_by_model or (usage,)
    prompt_chars = call.catalog_chars + call.system_chars + call.history_chars + call.tool_result_chars
    prompt_chars += call.new_input_chars + call.agent_message_chars
    input_tokens = (usage and usage.input_tokens) or -(-prompt_chars // CHARS_PER_TOKEN)
    return (Usage(input_tokens=input_tokens, output_tokens=-(-call.reply_chars // CHARS_PER_TOKEN)),)


@cache
def _pricing() -> Callable[[str | None, str | None, str | None, float, Usage], float | None]:
    from turnmeter import prices

    return prices.cost_usd


def _cost_usd(call: Call, usage: tuple[Usage, ...]) -> float | None:
    if call.reported_cost_usd is not None:
        return call.reported_cost_usd
    total = 0.0
    for each in usage:
        try:
            cost_usd = _pricing()(call.host, call.model, call.service_tier, call.started_at, each)
        except (TurnmeterError, ImportError) as error:
            warn_once("no_prices", f"every model counts as unpriced: {error}")
            return None
        if cost_usd is None:
            return None
        total += cost_usd
    return total
