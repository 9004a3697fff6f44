"""`catalog bench`: measures first-token time against catalog size, and keeps the slope."""

from collections.abc import Callable
from datetime import date
from random import Random
from statistics import median
from uuid import uuid4

import msgspec
from msgspec.structs import replace

from turnmeter.catalog.bench import fit
from turnmeter.catalog.bench.endpoint import Endpoint, Timing
from turnmeter.catalog.bench.plan import Plan, Variant
from turnmeter.catalog.documents import Json
from turnmeter.catalog.ledger import FILE_NAME, Measurement, Slope, read_ledger
from turnmeter.catalog.model import Tool
from turnmeter.catalog.outcome import Outcome
from turnmeter.errors import TurnmeterError
from turnmeter.report import Column, Report, Table, counted

_LEAST_GROWTH = 0.25  # of the growth that we estimate; no tokenizer is four times as thrifty
_EXPLANATIONS = {
    "weight": "Weight explains the delay; the number of tools does not.",
    "count": "The number of tools explains the delay; their weight does not, so the slope was not saved.",
    "both": "Both weight and the number of tools add to the delay.",
    "neither": "Neither weight nor the number of tools had an effect that could be told from noise.",
    None: "These sizes and rounds cannot tell whether weight or the number of tools explains the delay.",
}
_COLUMNS = [
    Column("tools", "tools", "count"),
    Column("kind", "sent as"),
    Column("prompt_tokens", "prompt tokens", "count"),
    Column("uncached_ms", "uncached", "ms"),
    Column("uncached_samples", "n", "count"),
    Column("cached_ms", "cached", "ms", absent="tools"),
    Column("cached_samples", "n", "count"),
]


def bench(plan: Plan, endpoint: Endpoint, advance: Callable[[], None]) -> Outcome:
    read_ledger()  # if it cannot be read, say so before anything is spent

    def send(tools: list[Tool], question: str = "Say hello.") -> Timing:
        timing = endpoint.time(tools, question)
        advance()
        return timing

    smallest, largest = plan.full[0], plan.full[-1]
    counts = [send(_unseen(variant)).prompt_tokens for variant in (smallest, largest)]  # these also warm the server up
    scale = (counts[1] - counts[0]) / (largest.estimated_tokens - smallest.estimated_tokens)
    if scale < _LEAST_GROWTH:
        raise TurnmeterError(
            f"the server counted {counts[0]:,} prompt tokens with {counted(len(smallest.tools), 'tool')} and "
            f"{counts[1]:,} with {len(largest.tools)}, so the tools are not reaching the model. "
            "Check its chat template and context size"
        )
    new: list[list[Timing]] = [[] for _ in plan.variants]
    again: list[list[Timing]] = [[] for _ in plan.variants]
    shuffled = Random(0).sample  # interleaved, so that a slow minute falls on every size alike
    for _ in range(plan.rounds):
        for place in shuffled(range(len(plan.variants)), len(plan.variants)):
            new[place].append(send(tools := _unseen(plan.variants[place])))
            if not plan.variants[place].bare:
                again[place].append(send(tools, "Name a colour."))
    return _outcome(plan, new, again, scale)


def _unseen(variant: Variant) -> list[Tool]:
    """The tools behind a random word, which no prompt cache has seen."""
    first, *rest = variant.tools
    return [replace(first, description=f"{uuid4().int % 10**12:012} {first.description}"), *rest]


def _outcome(plan: Plan, new: list[list[Timing]], again: list[list[Timing]], scale: float) -> Outcome:
    uncached, cached, rows = [], [], []
    for variant, firsts, seconds in zip(plan.variants, new, again, strict=True):
        tokens, tools = median(timing.prompt_tokens for timing in firsts), len(variant.tools)
        # A server's own preamble may be cached even so; a hit is one that reaches well into the tools.
        threshold = tokens - variant.estimated_tokens * scale / 2
        misses = [
            timing.first_token_ms for timing in firsts if (timing.cached_tokens or 0) <= max(threshold, tokens / 2)
        ]
        hits = [timing.first_token_ms for timing in seconds if (timing.cached_tokens or 0) > tokens / 2]
        uncached += [(variant.bare, fit.Size(tools, tokens, misses))] if misses else []
        cached += [fit.Size(tools, tokens, hits)] if hits else []
        rows.append(
            {"tools": tools, "kind": "names only" if variant.bare else "written", "prompt_tokens": tokens}
            | _medians("uncached", misses)
            | _medians("cached", hits)
        )
    measurement = Measurement(
        date=date.today().isoformat(),
        uncached=fit.slope([size for bare, size in uncached if not bare]),
        cached=fit.slope(cached) if len({size.tokens for size in cached}) > 1 else None,
        scale=round(scale, 3),
    )
    explained_by = fit.explanation([size for _, size in uncached])
    outcome = _kept(plan.model, measurement, save=explained_by != "count")
    if measurement.cached is None:
        outcome.report.summary.append("Cached: unknown, for the server reported cache hits at fewer than two sizes.")
    outcome.report.summary.append(_EXPLANATIONS[explained_by])
    outcome.report.tables.append(Table("sizes", "Median time to the first token", _COLUMNS, rows))
    outcome.figures |= {"explained_by": explained_by, "sizes": rows}
    return outcome


def _medians(kind: str, times_ms: list[float]) -> Json:
    return {f"{kind}_ms": median(times_ms) if times_ms else None, f"{kind}_samples": len(times_ms)}


def from_points(points: list[tuple[float, float]], model: str) -> Outcome:
    """A slope from (tokens, ms) pairs that were measured elsewhere."""
    sizes: dict[float, fit.Size] = {}
    for tokens, ms in points:
        sizes.setdefault(tokens, fit.Size(0, tokens, [])).times_ms.append(ms)
    return _kept(model, Measurement(date.today().isoformat(), fit.slope(list(sizes.values()))), save=True)


def _kept(model: str, measurement: Measurement, save: bool) -> Outcome:
    if save:
        ledger = read_ledger()
        ledger.slopes[model] = measurement
        ledger.save()
    slopes = {"uncached": measurement.uncached, "cached": measurement.cached}
    report = Report(
        title=f"First-token time of {model}",
        summary=[f"{kind.capitalize()}: {_stated(slope)}" for kind, slope in slopes.items() if slope],
        notes=[f"Saved in {FILE_NAME}. `weigh` and `diff` apply it to {model} and to no other model."] if save else [],
    )
    figures = {kind: slope and {"interval": None, **msgspec.to_builtins(slope)} for kind, slope in slopes.items()}
    return Outcome(report, {"model": model, "date": measurement.date, **figures})


def _stated(slope: Slope) -> str:
    if slope.interval:
        low, high = slope.interval
        return f"{slope.ms:,.1f} ms per 1,000 tokens (95% interval {low:,.1f} to {high:,.1f}, n={slope.samples})."
    return (
        f"about {slope.ms:,.0f} ms per 1,000 tokens. {slope.samples} points are too few for an interval, "
        f"which takes {fit.LEAST_SIZES} sizes timed {fit.LEAST_ROUNDS} times each."
    )
