"""The catalogs that a benchmark sends, and what sending them will cost."""

from itertools import cycle, islice
from time import time

from msgspec import Struct
from msgspec.structs import replace

from turnmeter.billing import cost_usd
from turnmeter.catalog.bench.endpoint import OUTPUT_TOKENS
from turnmeter.catalog.http import host
from turnmeter.catalog.model import Tool
from turnmeter.catalog.weight.rendering import rendering_for
from turnmeter.errors import TurnmeterError
from turnmeter.events.calls import Usage
from turnmeter.report import figure

_QUESTION_TOKENS = 30


class Variant(Struct):
    tools: list[Tool]
    estimated_tokens: int
    bare: bool  # names only: as many tools as another variant at a fraction of the weight


class Plan(Struct):
    model: str
    variants: list[Variant]  # the full ones first, by size
    rounds: int

    @property
    def full(self) -> list[Variant]:
        return [variant for variant in self.variants if not variant.bare]

    @property
    def requests(self) -> list[Variant]:
        """A full variant is sent twice a round: new to the server, then again for its cache."""
        return [self.full[0], self.full[-1]] + (self.variants + self.full) * self.rounds

    def spend(self, url: str | None) -> str:
        requests = self.requests
        sizes = [variant.estimated_tokens + _QUESTION_TOKENS for variant in requests]
        tokens, seller = sum(sizes), host(url).partition("://")[2] if url else None
        usages = (Usage(input_tokens=size, output_tokens=OUTPUT_TOKENS) for size in sizes)
        costs = [cost_usd(seller, self.model, None, time(), usage) for usage in usages]
        price = f"about {figure(sum(filter(None, costs)), 'usd')} at uncached rates"
        if None in costs:
            price = f"no price is known for {self.model}"
        return f"{len(requests)} requests with about {tokens:,} input tokens in all; {price}."


def plan(tools: list[Tool], model: str, sizes: list[int], rounds: int) -> Plan:
    # Rewritten from what the model sees, so that no flag or cache marker of the source's gets in the way.
    tools = [replace(tool, shape="", strict=False) for tool in tools if not tool.built_in and not tool.deferred]
    if not tools:
        raise TurnmeterError("the catalog has no tool that is sent with every call")
    sizes = sorted(set(sizes or [1, *(round(max(len(tools), 8) * quarter / 4) for quarter in range(1, 5))]))
    if len(sizes) < 2:
        raise TurnmeterError("a slope needs at least two sizes")
    pool = [
        tool if place < len(tools) else replace(tool, name=f"{tool.name[:56]}_{place}")
        for place, tool in enumerate(islice(cycle(tools), sizes[-1]))
    ]
    names = [replace(tool, description="", parameters={"type": "object", "properties": {}}) for tool in pool]
    total = rendering_for(model, tools).total
    variants = [Variant(pool[:size], total(pool[:size]), bare=False) for size in sizes]
    variants += [
        Variant(names[:size], total(names[:size]), bare=True) for size in sorted({sizes[len(sizes) // 2], sizes[-1]})
    ]
    return Plan(model, variants, rounds)
