"""A bounded queue with one thread, for work that must not hold up the caller."""

import os
import threading
from collections import deque
from collections.abc import Callable
from itertools import islice
from typing import Generic, TypeVar

from turnmeter.recorder.process import warn_once

T = TypeVar("T")

_FLUSH_SECONDS = 2.0


class Outbox(Generic[T]):
    """The thread starts with the first item. `deliver` gets whatever has gathered, and its errors cost a warning."""

    def __init__(
        self,
        name: str,
        deliver: Callable[[list[T]], None],
        capacity: int,
        batch_size: int | None = None,
        gather_seconds: float = 0,
    ) -> None:
        self._name = name
        self._deliver = deliver
        self._capacity = capacity
        self._batch_size = batch_size or capacity
        self._gather_seconds = gather_seconds
        self._reset()

    def _reset(self) -> None:
        self._process = os.getpid()
        self.dropped = 0
        self._items: deque[T] = deque()
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None
        self._flushing = False

    def _reset_if_forked(self) -> None:
        if self._process != os.getpid():
            self._reset()

    def put(self, item: T) -> None:
        self._reset_if_forked()
        started = self._thread is not None or self._start()
        with self._changed:
            if queued := started and len(self._items) < self._capacity:
                self._items.append(item)
                if len(self._items) in (1, self._batch_size):
                    self._changed.notify_all()
            else:
                self.dropped += 1
        if not queued:
            warn_once(f"{self._name}_dropped", f"the {self._name} queue is full, so some are dropped")

    def count_dropped(self, count: int) -> None:
        with self._changed:
            self.dropped += count

    def flush(self) -> int:
        """Wait a little for what is queued to be delivered, and say how many items still are not."""
        self._reset_if_forked()
        with self._changed:
            self._flushing = True
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self._items, _FLUSH_SECONDS)
            self._flushing = False
            return len(self._items)

    def _start(self) -> bool:
        with self._changed:
            if self._thread:
                return True
            self._thread = threading.Thread(target=self._work, name=f"turnmeter-{self._name}", daemon=True)
        try:
            self._thread.start()  # outside the lock, which under gevent would not keep the new thread out
        except RuntimeError:  # at a limit on threads, or during shutdown
            self._thread = None
        return self._thread is not None

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._items)
                self._changed.wait_for(self._is_due, self._gather_seconds)
                batch = list(islice(self._items, self._batch_size))
            try:
                self._deliver(batch)
            except Exception as error:
                self.count_dropped(len(batch))
                warn_once(f"{self._name}_failed", f"{self._name} could not be sent: {type(error).__name__}")
            with self._changed:
                for _ in batch:
                    self._items.popleft()
                self._changed.notify_all()

    def _is_due(self) -> bool:
        return self._flushing or len(self._items) >= self._batch_size
