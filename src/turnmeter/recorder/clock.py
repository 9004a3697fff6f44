"""Time, as the system tells it or as a log does. Events hold it rounded, so that it compresses."""

import time
from collections.abc import Callable

from msgspec import Struct


def timestamp() -> float:
    return time.time_ns() // 1000 / 1e6


def monotonic() -> float:
    """Looked up each time, so that it follows a program's tests when they move the clock."""
    return time.monotonic()


class Clock(Struct, frozen=True, gc=False):
    monotonic: Callable[[], float] = monotonic
    timestamp: Callable[[], float] = timestamp  # seconds since the Unix epoch


def ms_between(start: float, end: float) -> float:
    """Of two monotonic readings."""
    return (end - start) // 0.0001 / 10  # `round` is several times slower
