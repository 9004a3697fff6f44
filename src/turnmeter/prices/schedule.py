"""A model's rates as bands that do not overlap, so that Python and SQL pick the same one for a call."""

import os
from collections.abc import Iterator, Sequence
from functools import lru_cache
from importlib.machinery import PathFinder
from itertools import pairwise, product
from typing import NamedTuple

from turnmeter import settings
from turnmeter.prices import local
from turnmeter.prices.overrides import Override
from turnmeter.prices.rates import DAY, LOCAL, Rate, Source

NO_END = 2**62


class Band(NamedTuple):
    """Each range holds its start and not its end."""

    from_s: int
    to_s: int
    from_time_of_day_s: int
    to_time_of_day_s: int
    from_input_tokens: int
    to_input_tokens: int
    rate: Rate

    def holds(self, started_at: float, input_tokens: int) -> bool:
        return (
            self.from_s <= started_at < self.to_s
            and self.from_input_tokens <= input_tokens < self.to_input_tokens
            and self.from_time_of_day_s <= started_at % DAY < self.to_time_of_day_s
        )


class PriceList:
    def __init__(self, overrides: Sequence[Override] = (), public: bool = True) -> None:
        self._public = public
        self._overrides = sorted(overrides, key=Override.precedence)[::-1]
        self.bands = lru_cache(maxsize=1024)(self._bands)

    @classmethod
    def from_settings(cls) -> "PriceList":
        return cls(settings.section("prices", list[Override], []))

    def rate(
        self, host: str | None, model: str | None, tier: str | None, region: str | None, at: float, input_tokens: int
    ) -> Rate | None:
        for band in self.bands(host, model, tier, region):
            if band.holds(at, input_tokens):
                return band.rate
        return None

    def _bands(self, host: str | None, model: str | None, tier: str | None, region: str | None) -> tuple[Band, ...]:
        """Newest first. A call that falls in no band is unpriced."""
        if not model:
            return ()
        if self._public and tier != LOCAL and (python := _lender()):
            from turnmeter.prices import borrowed

            bands: tuple[Band, ...] = borrowed.ask(python, self._overrides[::-1], (host, model, tier, region))
            return bands
        sources: list[Source] = [entry for entry in self._overrides if entry.applies_to(host, model, tier)]
        if tier == LOCAL:
            sources += [local.FREE] if local.is_own(host, model) else []
        elif self._public:
            from turnmeter.prices import public

            sources += filter(None, [public.find(host, model, tier, region)])
        return tuple(_cut(sources))[::-1]


def _lender() -> str | None:
    """The Python of `turnmeter run`, if this environment has no turnmeter of its own."""
    return None if PathFinder.find_spec("turnmeter") else os.environ.get("TURNMETER_PYTHON")


def _cut(sources: list[Source]) -> Iterator[Band]:
    """Cut at every edge of every source; in each piece, the first source that has a rate wins."""
    edges = [source.edges() for source in sources]
    for days, times, sizes in product(
        _ranges([edge.days for edge in edges], NO_END),
        _ranges([edge.times_of_day for edge in edges], DAY),
        _ranges([edge.input_tokens for edge in edges], NO_END),
    ):
        if rate := next(filter(None, (source.rate(days[0] + times[0], sizes[0]) for source in sources)), None):
            yield Band(*days, *times, *sizes, rate)


def _ranges(edges: list[set[int]], end: int) -> list[tuple[int, int]]:
    return list(pairwise(sorted({0, end}.union(*edges))))
