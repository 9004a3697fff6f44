"""Times as events hold them: rounded, so that they compress."""

import time


def timestamp() -> float:
    return time.time_ns() // 1000 / 1e6


def ms_between(start: float, end: float) -> float:
    """Of two readings of `time.monotonic`."""
    return (end - start) // 0.0001 / 10  # `round` is several times slower
