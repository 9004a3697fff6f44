"""Fits first-token time to catalog size. Medians keep a stray slow call out, and resampling gives the interval."""

from collections.abc import Callable
from random import Random
from statistics import StatisticsError, correlation, fmean, linear_regression, median

from msgspec import Struct

from turnmeter.catalog.ledger import Slope
from turnmeter.errors import TurnmeterError

LEAST_SIZES = 3
LEAST_ROUNDS = 4
_RESAMPLES = 1000
# An effect below these shares of the spread in time, or of the time itself, explains nothing worth acting on.
_OF_SPREAD, _OF_TIME = 0.15, 0.02


class Size(Struct):
    """Every timing of one catalog."""

    tools: int
    tokens: float
    times_ms: list[float]


def slope(sizes: list[Size]) -> Slope:
    tokens = [size.tokens / 1000 for size in sizes]
    if len(set(tokens)) < 2:
        raise TurnmeterError("a slope needs points at two different sizes")

    def fit(times: list[float]) -> float:
        return linear_regression(tokens, times).slope

    enough = len(set(tokens)) >= LEAST_SIZES and _repeated(sizes)
    ms = fit([median(size.times_ms) for size in sizes])
    return Slope(round(ms, 3), sum(len(size.times_ms) for size in sizes), _interval(sizes, fit) if enough else None)


def explanation(sizes: list[Size]) -> str | None:
    """Whether "weight", "count", "both" or "neither" explains the delay; None if these sizes cannot tell."""
    tokens, tools = [size.tokens for size in sizes], [float(size.tools) for size in sizes]
    try:
        if len(sizes) <= LEAST_SIZES or not _repeated(sizes) or abs(correlation(tokens, tools)) > 0.98:
            return None
    except StatisticsError:
        return None
    times = [median(size.times_ms) for size in sizes]
    material = max(_OF_SPREAD * (max(times) - min(times)), _OF_TIME * min(times))

    def matters(cause: list[float], other: list[float]) -> bool:
        # The effect of one with the other held still is the slope on the part of it that the other does not predict.
        line, mean = linear_regression(other, cause), fmean(other)
        apart = [value - line.slope * (beside - mean) for value, beside in zip(cause, other, strict=True)]

        def effect(timed: list[float]) -> float:
            return linear_regression(apart, timed).slope * (max(cause) - min(cause))

        return _interval(sizes, effect)[0] > 0 and effect(times) > material

    return ("neither", "weight", "count", "both")[matters(tokens, tools) + 2 * matters(tools, tokens)]


def _repeated(sizes: list[Size]) -> bool:
    return all(len(size.times_ms) >= LEAST_ROUNDS for size in sizes)


def _interval(sizes: list[Size], statistic: Callable[[list[float]], float]) -> tuple[float, float]:
    draw = Random(0).choices
    values = sorted(
        statistic([median(draw(size.times_ms, k=len(size.times_ms))) for size in sizes]) for _ in range(_RESAMPLES)
    )
    return round(values[_RESAMPLES // 40], 3), round(values[-1 - _RESAMPLES // 40], 3)
