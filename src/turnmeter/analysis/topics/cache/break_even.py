"""When a recorded compaction paid for itself, at the rates that were paid. What the model forgets is not counted."""

from typing import NamedTuple

from turnmeter.simulator.ahead import Payback


class Context(NamedTuple):
    tokens: float
    read_rate: float  # dollars for a token that is read from the cache
    write_rate: float  # and for one that is not

    def rate(self, cold_share: float) -> float:
        """What a token costs on average, where this share of calls finds the cache cold."""
        return (1 - cold_share) * self.read_rate + cold_share * self.write_rate


def payback(before: Context, after: Context, kept_tokens: float, summariser_usd: float, cold_share: float) -> Payback:
    """`kept_tokens` of the new context stay cached. Later growth is the same either way, so it cancels."""
    rewriting = (after.write_rate - after.rate(cold_share)) * max(after.tokens - kept_tokens, 0)
    saving = before.rate(cold_share) * before.tokens - after.rate(cold_share) * after.tokens
    return Payback(summariser_usd + rewriting, saving)
