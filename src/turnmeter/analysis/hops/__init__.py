"""The hop to a tool server: its clocks, estimates from probes, and what it costs a turn."""

from collections.abc import Callable
from functools import wraps
from typing import TypeVar
from weakref import WeakKeyDictionary

from turnmeter.store import Store

T = TypeVar("T")


def once_per_store(compute: Callable[[Store], T]) -> Callable[[Store], T]:
    """Tables and findings rest on the same queries."""
    results: WeakKeyDictionary[Store, T] = WeakKeyDictionary()

    @wraps(compute)
    def remembered(store: Store) -> T:
        if store not in results:
            results[store] = compute(store)
        return results[store]

    return remembered
