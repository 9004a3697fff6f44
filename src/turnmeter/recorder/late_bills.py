"""Requests that are no calls, but tell of a bill: a poll, a batch's results, or the use of something unmetered."""

from msgspec import Struct
from msgspec.structs import replace

from turnmeter.events.base import Event
from turnmeter.events.calls import Amendment, Call
from turnmeter.recorder.recent import Recent
from turnmeter.recorder.turns import Turn, Turns
from turnmeter.wire.reply import Reply, describe
from turnmeter.wire.request import Request
from turnmeter.wire.routes import POLL, RESULTS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from turnmeter.recorder.budgets.reservations import Reservation

_AMENDED = [name for name in Amendment.__struct_fields__ if name not in Event.__struct_fields__]


class _Waiting(Struct, gc=False):
    call: Call
    turn: Turn
    reservation: "Reservation | None"


class LateBills:
    def __init__(self, turns: Turns) -> None:
        self._turns = turns
        self._waiting: Recent[str | None, _Waiting] = Recent(4096)

    def expect(self, call: Call, turn: Turn, reservation: "Reservation | None") -> None:
        """A background response is charged at an estimate, until a poll tells its usage. The caller holds the lock."""
        self._waiting[call.response_id] = _Waiting(call, turn, reservation)

    def take(self, request: Request, fetch: Call, reply: Reply) -> None:
        if request.api == POLL:
            if reply.background and reply.ended:  # fetching an ordinary stored response again is no spend
                self._amend(fetch)
        elif request.api == RESULTS:
            for result in reply.results:
                call = Call(started_at=fetch.started_at, host=fetch.host)
                describe(call, result)
                self._amend(call)
        elif 200 <= (fetch.status or 0) < 300:
            thing = request.dialect or ""
            self._turns.writer.not_observed(f"billed_{thing}", f"The cost of {thing.replace('_', ' ')}")

    def _amend(self, told: Call) -> None:
        if not told.response_id:
            return
        facts = {name: getattr(told, name) for name in _AMENDED}
        self._turns.writer.write(Amendment(started_at=told.started_at, **facts))
        with self._turns.lock:
            if waiting := self._waiting.pop(told.response_id, None):
                known = {name: value for name, value in facts.items() if value is not None}
                call = replace(waiting.call, outcome=told.outcome, **known)
                for tally in waiting.turn.tallies:
                    tally.add(waiting.call, -1)
                    tally.add(call)
                if waiting.reservation:
                    waiting.reservation.settle(call, in_place_of=waiting.call)
