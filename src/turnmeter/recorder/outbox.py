"""A bounded queue with one thread, for work that must not hold up the caller."""

import atexit
import os
import threading
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

from turnmeter.recorder.process import warn_once

T = TypeVar("T")

_FLUSH_SECONDS = 2.0


class Outbox(Generic[T]):
    """The thread starts with the first item. `deliver` gets whatever has gathered, and its errors cost a warning."""

    def __init__(self, name: str, deliver: Callable[[list[T]], None], capacity: int) -> None:
        self._name = name
        self._deliver = deliver
        self._capacity = capacity
        self._reset()
        os.register_at_fork(after_in_child=self._reset)
        atexit.register(self.flush)

    def _reset(self) -> None:
        self._items: deque[T] = deque()
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None

    def put(self, item: T) -> None:
        with self._changed:
            if len(self._items) >= self._capacity:
                return warn_once(f"{self._name}_dropped", f"the {self._name} queue is full, so some are dropped")
            self._items.append(item)
            if self._thread is None:
                self._thread = threading.Thread(target=self._work, name=f"turnmeter-{self._name}", daemon=True)
                self._thread.start()
            self._changed.notify_all()
        return None

    def flush(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._items, _FLUSH_SECONDS)

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._items)
                batch = list(self._items)
            try:
                self._deliver(batch)
            except Exception as error:
                warn_once(f"{self._name}_failed", f"{self._name} could not be sent: {type(error).__name__}")
            with self._changed:
                for _ in batch:
                    self._items.popleft()
                self._changed.notify_all()
