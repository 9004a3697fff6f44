"""What each transport does for a call under a budget: wait for it, amend the request, and watch the reply be read."""

import math
import time
from collections.abc import AsyncIterator, Iterator
from typing import Any

from turnmeter.events.calls import Call
from turnmeter.recorder.attempts import Attempt
from turnmeter.recorder.recent import Recent

TYPE_CHECKING = False
if TYPE_CHECKING:
    from turnmeter.recorder.budgets.reservations import Reservation

# Tells `turnmeter proxy`, which may be on the way and share the store, in which accounts the call is already counted.
COUNTED_HEADER = "turnmeter-counted"

Origin = tuple[str, str | None, int | None]  # scheme, host and port
_first_calls: Recent[Origin, Call] = Recent(64)


def clear(attempt: Attempt) -> None:
    """Return once the call may be sent. Raises only `BudgetExceeded`."""
    if (reservation := attempt.reservation) and not reservation.granted:
        from turnmeter.recorder.budgets.waiting import wait

        wait(attempt, reservation)


async def clear_async(attempt: Attempt) -> None:
    if (reservation := attempt.reservation) and not reservation.granted:
        from turnmeter.recorder.budgets.waiting import wait_async

        await wait_async(attempt, reservation)


class Changes:
    """To the request of a call that has been cleared."""

    def __init__(self, attempt: Attempt) -> None:
        self._call, self._request, self._reservation = attempt.call, attempt.request, attempt.reservation
        is_last = bool(self._reservation and self._reservation.is_last)
        # A tool that the request names is the form of its answer.
        self.wants_body = is_last and bool(self._call.tool_count) and self._request.forced_tool is None

    def to(self, origin: Origin, headers: Any, body: Any) -> tuple[dict[Any, Any], Any] | None:
        """The headers and the body to send, or None if they stay."""
        marks = self._reservation.marks() if self._reservation and self._may_be_proxy(origin) else None
        answering = self.body(headers, body) if self.wants_body else None
        if not (marks or answering):
            return None
        dropped = (COUNTED_HEADER, "content-length") if answering else (COUNTED_HEADER,)
        amended = {name: value for name, value in dict(headers).items() if _text(name).lower() not in dropped}
        return amended | ({COUNTED_HEADER: " ".join(marks)} if marks else {}), answering or body

    def _may_be_proxy(self, origin: Origin) -> bool:
        """It speaks only plain HTTP, and signs its replies."""
        if origin[0] != "http":
            return False
        first = _first_calls.get(origin)
        if first is None or (first.status is None and first.duration_ms is not None):
            first = _first_calls[origin] = self._call
        return first.status is None or first.proxy_event_id is not None

    def body(self, headers: Any, body: Any) -> bytes | None:
        """With tool use off, if this call is the last. A body that is signed cannot be changed."""
        if not self.wants_body or not isinstance(body, str | bytes):
            return None
        if any(
            "AWS4-" in _text(value) for name, value in dict(headers).items() if _text(name).lower() == "authorization"
        ):
            return None
        from turnmeter.wire.answering import without_tool_use

        return without_tool_use(self._request.api, body.encode(errors="replace") if isinstance(body, str) else body)


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def reading(reservation: "Reservation | None", is_reading: bool) -> None:
    if reservation:
        reservation.unread_since = math.inf if is_reading else time.monotonic()


class WatchedStream:
    """Tells a reservation whether the program is waiting for the reply, or has left it unread."""

    def __init__(self, stream: Any, reservation: "Reservation") -> None:
        self._stream, self._reservation = stream, reservation
        reservation.unread_since = time.monotonic()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def __iter__(self) -> Iterator[bytes]:
        reservation = self._reservation
        reservation.unread_since = math.inf
        for chunk in self._stream:
            reservation.unread_since = time.monotonic()
            yield chunk
            reservation.unread_since = math.inf

    def __aiter__(self) -> AsyncIterator[bytes]:
        self._chunks: AsyncIterator[bytes] = aiter(self._stream)
        return self

    async def __anext__(self) -> bytes:
        self._reservation.unread_since = math.inf
        chunk = await anext(self._chunks)
        self._reservation.unread_since = time.monotonic()
        return chunk
