"""Reads the data for visitors: one reading at a time, shared by all who want it, and kept where it was slow."""

import asyncio
import time
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, NamedTuple, TypeVar

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")

_MOST_KEPT = 16
_MOST_WAITING = 32
_PATIENCE_S = 1.2  # a reading that is quicker than this is made for every request
_REST = 5  # a slower one stands for so many times as long as it took


class Busy(Exception):
    """Too many different readings are waiting."""


class Reading(NamedTuple, Generic[T]):
    value: T
    at_s: float
    took_s: float
    outdated: bool = False  # and a newer one is under way


class Readings(Generic[K, T]):
    """To be used from one event loop."""

    def __init__(self, read: Callable[[K], T]) -> None:
        self._read = read
        self._worker = ThreadPoolExecutor(1)
        self._kept: dict[K, Reading[T]] = {}
        self._under_way: dict[K, asyncio.Future[Reading[T]]] = {}

    async def get(self, key: K, *, newest: bool = False) -> Reading[T]:
        kept = self._kept.get(key)
        if newest or kept is None or kept.took_s < _PATIENCE_S:
            return await asyncio.shield(self.start(key))
        if time.time() - kept.at_s < _REST * kept.took_s:
            return kept
        self.start(key)
        return kept._replace(outdated=True)

    def start(self, key: K) -> asyncio.Future[Reading[T]]:
        if key not in self._under_way:
            if len(self._under_way) >= _MOST_WAITING:
                raise Busy
            self._under_way[key] = asyncio.wrap_future(self._worker.submit(self._timed, key))
            self._under_way[key].add_done_callback(lambda _: self._keep(key))
        return self._under_way[key]

    def close(self) -> None:
        self._worker.shutdown(cancel_futures=True)

    def _timed(self, key: K) -> Reading[T]:
        at_s = time.time()
        return Reading(self._read(key), at_s, time.time() - at_s)

    def _keep(self, key: K) -> None:
        done = self._under_way.pop(key)
        self._kept.pop(key, None)
        if not done.cancelled() and not done.exception():
            self._kept[key] = done.result()
        if len(self._kept) > _MOST_KEPT:
            del self._kept[next(iter(self._kept))]
