import asyncio
import threading
from itertools import count

from turnmeter.server import readings


def test_visitors_share_a_reading_and_a_quick_one_is_not_kept(monkeypatch):
    monkeypatch.setattr(readings, "_PATIENCE_S", float("inf"))
    numbers = count(1)

    async def visit():
        quick = readings.Readings(lambda key: next(numbers))
        together = await asyncio.gather(quick.get("a"), quick.get("a"))
        return [reading.value for reading in (*together, await quick.get("a"))]

    assert asyncio.run(visit()) == [1, 1, 2]


def test_a_slow_reading_is_shown_as_outdated_while_the_next_is_made(monkeypatch):
    monkeypatch.setattr(readings, "_PATIENCE_S", 0)
    monkeypatch.setattr(readings, "_REST", 0)
    numbers, allowed = count(1), threading.Semaphore(1)

    async def visit():
        slow = readings.Readings(lambda key: allowed.acquire(timeout=60) and next(numbers))
        seen = [await slow.get("a"), await slow.get("a")]
        allowed.release()
        return [(reading.value, reading.outdated) for reading in (*seen, await slow.get("a", newest=True))]

    assert asyncio.run(visit()) == [(1, False), (1, True), (2, False)]
