"""Finds where in the application's own trace a turn, call or tool run begins. It only reads the current span."""

import sys

from turnmeter.recorder.turns import Place, Turn
from turnmeter.recorder.writer import internal_error


def place_within(turn: Turn | None) -> Place:
    """Under the turn, unless the application is in another trace here, or the turn is inferred and so has no span."""
    here = _current_place()
    if turn is None or turn.origin == "inferred":
        return here
    return Place(turn.place.trace_id) if here.trace_id in (None, turn.place.trace_id) else here


def _current_place() -> Place:
    current_span = getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None)
    try:
        # A trace that is not sampled never reaches the back end, so nothing could hang from it.
        if current_span and (context := current_span().get_span_context()).is_valid and context.trace_flags.sampled:
            return Place(f"{context.trace_id:032x}", f"{context.span_id:016x}")
    except Exception as error:
        internal_error(error)
    return Place()
