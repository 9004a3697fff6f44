"""Replays calls that have not been made yet. Later growth is the same under any choice, so the context stands still."""

from typing import NamedTuple

from turnmeter.prices.schedule import NO_END
from turnmeter.simulator import rebuild
from turnmeter.simulator.calls import Call, Prices
from turnmeter.simulator.changes import Change
from turnmeter.simulator.replay import replay


class Payback(NamedTuple):
    fixed_usd: float
    saving_usd: float  # on each later call

    @property
    def break_even_calls(self) -> float | None:
        """It pays if more calls than this follow. None if it never does."""
        return self.fixed_usd / self.saving_usd if self.saving_usd > 1e-12 else None

    def net_usd(self, calls: float) -> float:
        return calls * self.saving_usd - self.fixed_usd


class Outlook(NamedTuple):
    """A thread as it stands, about to begin a turn."""

    model: str | None
    prices: Prices
    opening_tokens: float
    history_tokens: float
    cold_share: float  # of its calls, which find nothing in the cache
    caches: bool = True
    host: str | None = None
    at_s: float | None = None  # when the prices held. Without it they are averages, and hold at any size.

    def compacting(self, compacted_tokens: float, summary_tokens: float) -> Payback:
        """With so many tokens in place of the history."""
        size = round(self.opening_tokens + self.history_tokens)
        change = Change(compact_at=size - 1, compacted_tokens=compacted_tokens, summary_tokens=summary_tokens)
        one, two = (self._saved(change, calls, calls) for calls in (1, 2))
        return Payback(two - 2 * one, two - one)

    def carrying_usd(self, calls: float, briefing_tokens: float | None = None) -> float:
        """What the history, or a briefing in its place, adds to a turn. Only its first call may find the cache cold."""
        instead = Change() if briefing_tokens is None else Change(keep_turns=0, briefing_tokens=briefing_tokens)
        one, two = (self._saved(Change(keep_turns=0), n, 1) - self._saved(instead, n, 1) for n in (1, 2))
        return one + (calls - 1) * (two - one)

    def _saved(self, change: Change, calls: int, cold_calls: int) -> float:
        saved = 0.0
        for share, cold in ((1 - self.cold_share, 0), (self.cold_share, cold_calls)):
            threads = rebuild(self._call(n, is_cold=0 < n <= cold) for n in range(calls + 1))
            saved += share * (replay(threads, Change()).cost_usd - replay(threads, change).cost_usd)
        return saved

    def _call(self, n: int, is_cold: bool) -> Call:
        """Number 0 is the one that was last made. A token is a character."""
        opening, size = round(self.opening_tokens), round(self.opening_tokens + self.history_tokens)
        cached, asked = size * self.caches, int(n == 1)
        call = Call(
            conversation_id="ahead",
            started_s=self.at_s or 0,
            host=self.host,
            model=self.model,
            cause="first" if asked else "tool_result",
            system_chars=opening,
            history_chars=size - opening,
            input_tokens=size,
            context_size=size,
            read_tokens=0 if is_cold else cached,
            written_tokens=cached if is_cold else 0,
            input_price=self.prices.input * 1e6,
            write_price=self.prices.write * 1e6,
            band_to_tokens=NO_END if self.at_s is None else 0,
        )
        call.prices, call.opens_turn = self.prices, bool(asked)
        return call
