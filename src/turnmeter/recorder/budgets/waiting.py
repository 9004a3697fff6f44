"""Holds a call back until its budgets grant or refuse it. Only the caller waits: its thread, or its task."""

import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager

from turnmeter.budgets import BudgetExceeded
from turnmeter.recorder.attempts import Attempt
from turnmeter.recorder.budgets.loops import this_event_loop
from turnmeter.recorder.budgets.reservations import Reservation
from turnmeter.recorder.context import note_refusal
from turnmeter.recorder.live import recorder

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.0002, 0.02


def wait(attempt: Attempt, reservation: Reservation) -> None:
    """Raises only `BudgetExceeded`."""
    with _deciding(attempt, reservation) as pauses:
        while not _ask(reservation):
            time.sleep(next(pauses))
            reservation.unblock(blocks_loop=this_event_loop() is not None)


async def wait_async(attempt: Attempt, reservation: Reservation) -> None:
    with _deciding(attempt, reservation) as pauses:
        while not (await _ask_aside(reservation) if reservation.needs_network() else _ask(reservation)):
            await this_event_loop().sleep(next(pauses))
            reservation.unblock(blocks_loop=False)


async def _ask_aside(reservation: Reservation) -> bool:
    answer: Future[bool] = Future()

    def ask() -> None:
        if answer.set_running_or_notify_cancel():
            try:
                answer.set_result(_ask(reservation))
            except BudgetExceeded as error:
                answer.set_exception(error)

    reservation.run_aside(ask)
    loop = this_event_loop()
    return bool(
        await (loop.wrap_future(answer) if loop.__name__ == "asyncio" else loop.to_thread.run_sync(answer.result))
    )


@contextmanager
def _deciding(attempt: Attempt, reservation: Reservation) -> Iterator[Iterator[float]]:
    try:
        yield _pauses()
    except BudgetExceeded:
        recorder.resume(attempt, granted=False)
        note_refusal(attempt.step)
        raise
    except BaseException:  # cancelled, or interrupted by a signal's handler
        reservation.proceed = None
        reservation.withdraw()
        raise
    recorder.resume(attempt, granted=True)


def _ask(reservation: Reservation) -> bool:
    try:
        return reservation.ask()
    except BudgetExceeded:
        raise
    except Exception as error:
        recorder.writer.internal_error(error)
        return True


def _pauses() -> Iterator[float]:
    seconds = _FIRST_PAUSE_SECONDS
    while True:
        yield seconds
        seconds = min(seconds * 1.5, _LONGEST_PAUSE_SECONDS)
