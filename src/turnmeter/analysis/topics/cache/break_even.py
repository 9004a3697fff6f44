"""When a smaller context pays for itself. Money only: what the model forgets is not counted."""

from typing import NamedTuple


class Context(NamedTuple):
    tokens: float
    read_rate: float  # dollars for a token that is read from the cache
    write_rate: float  # and for one that is not

    def rate(self, cold_share: float) -> float:
        """What a token costs on average, where this share of calls finds the cache cold."""
        return (1 - cold_share) * self.read_rate + cold_share * self.write_rate


class Payback(NamedTuple):
    fixed_usd: float
    saving_usd: float  # on each later call

    @property
    def break_even_calls(self) -> float | None:
        """It pays if more calls than this follow. None if it never does."""
        return self.fixed_usd / self.saving_usd if self.saving_usd > 0 else None

    def net_usd(self, calls: float) -> float:
        return calls * self.saving_usd - self.fixed_usd


def payback(before: Context, after: Context, kept_tokens: float, summariser_usd: float, cold_share: float) -> Payback:
    """`kept_tokens` of the new context stay cached. Later growth is the same either way, so it cancels."""
    rewriting = (after.write_rate - after.rate(cold_share)) * max(after.tokens - kept_tokens, 0)
    saving = before.rate(cold_share) * before.tokens - after.rate(cold_share) * after.tokens
    return Payback(summariser_usd + rewriting, saving)


def turn_usd(carried: Context, calls: float, cold_share: float) -> float:
    """What it costs to carry a context through one turn, whose first call alone may find the cache cold."""
    return carried.tokens * (carried.rate(cold_share) + (calls - 1) * carried.read_rate)
