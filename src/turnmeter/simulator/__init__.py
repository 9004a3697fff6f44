"""Rebuilds each prompt from sizes alone, and bills it again. It reads nothing and prints nothing.

`linking` finds the call that each one follows, `blocks` what it added and dropped, `sizes` how many tokens those were,
and `misses` what the cache did. `spend` then prices the blocks, and `replay` prices them under a `Change`.
"""

from collections.abc import Iterable

from turnmeter.simulator import blocks, linking, misses, sizes
from turnmeter.simulator.calls import Call, Thread
from turnmeter.simulator.changes import Change

__all__ = ["Call", "Change", "Thread", "rebuild"]


def rebuild(calls: Iterable[Call], share: float = 1) -> list[Thread]:
    """The threads of these calls, which are in order of time within each session and are this share of the traffic."""
    threads = linking.link(calls)
    for thread in threads:
        blocks.find_new(thread)
    sizes.measure(threads)
    misses.explain(threads, share)
    return threads
