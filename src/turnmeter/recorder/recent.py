"""A dictionary that cannot grow without end."""

from collections import OrderedDict
from collections.abc import Callable
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Recent(OrderedDict[K, V]):
    """Past its capacity, it forgets the key that was set or used least recently. `get` does not count as a use."""

    def __init__(self, capacity: int) -> None:
        super().__init__()
        self._capacity = capacity

    def __setitem__(self, key: K, value: V) -> None:
        self.pop(key, None)
        super().__setitem__(key, value)
        if len(self) > self._capacity:
            self.popitem(last=False)

    def use(self, key: K, make: Callable[[], V]) -> V:
        found = self.get(key)
        value = self[key] = make() if found is None else found
        return value
