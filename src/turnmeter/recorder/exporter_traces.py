"""Notes where in the application's own trace each turn, call and tool run began. It only reads the current span."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from turnmeter.events.base import TurnEvent
from turnmeter.events.turns import Turn as TurnEnd
from turnmeter.recorder.turns import Turn
from turnmeter.recorder.writer import internal_error


class _Place(NamedTuple):
    trace_id: str | None = None
    parent_span_id: str | None = None  # None: under the span of the turn around it


_NOWHERE = _Place()
_places: WeakKeyDictionary[Turn, _Place] = WeakKeyDictionary()


@contextmanager
def following_traces() -> Iterator[None]:
    """A turn's methods are wrapped, not given a check, so that those who export nothing pay nothing."""
    begin, stamp = Turn.__init__, Turn.stamp

    def begin_in_trace(turn: Turn, *arguments: Any, **keywords: Any) -> None:
        begin(turn, *arguments, **keywords)
        _places[turn] = _place_within(turn.outer)

    def stamp_with_trace(turn: Turn, event: TurnEvent, agent: str | None) -> TurnEvent:
        """A call or a tool run is stamped as it begins, and a turn as it ends."""
        place = _places.get(turn, _NOWHERE) if isinstance(event, TurnEnd) else _place_within(turn)
        event.trace_id, event.parent_span_id = place
        return stamp(turn, event, agent)

    Turn.__init__, Turn.stamp = begin_in_trace, stamp_with_trace  # type: ignore[method-assign, assignment]
    try:
        yield
    finally:
        Turn.__init__, Turn.stamp = begin, stamp  # type: ignore[method-assign]


def _place_within(turn: Turn | None) -> _Place:
    """Under the turn, unless the application is in another trace here, or the turn is inferred and so has no span."""
    here = _current_place()
    if turn is None or turn.origin == "inferred":
        return here
    trace_id = _places.get(turn, _NOWHERE).trace_id
    return _Place(trace_id) if here.trace_id in (None, trace_id) else here


def _current_place() -> _Place:
    current_span = getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None)
    try:
        # A trace that is not sampled never reaches the back end, so nothing could hang from it.
        if current_span and (context := current_span().get_span_context()).is_valid and context.trace_flags.sampled:
            return _Place(f"{context.trace_id:032x}", f"{context.span_id:016x}")
    except Exception as error:
        internal_error(error)
    return _NOWHERE
