"""Finds where in the application's own trace a turn, call or tool run begins. It only reads the current span."""

import sys
from contextlib import suppress
from typing import NamedTuple


class Place(NamedTuple):
    trace_id: str | None = None
    parent_span_id: str | None = None  # None: under the span of the turn around it


def place_within(turn: Place | None) -> Place:
    """Under the turn's span, if there is one, unless the application is in another trace here."""
    here = _current_place()
    return Place(turn.trace_id) if turn is not None and here.trace_id in (None, turn.trace_id) else here


def _current_place() -> Place:
    current_span = getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None)
    with suppress(Exception):  # the span is the application's own object
        # A trace that is not sampled never reaches the back end, so nothing could hang from it.
        if current_span and (context := current_span().get_span_context()).is_valid and context.trace_flags.sampled:
            return Place(f"{context.trace_id:032x}", f"{context.span_id:016x}")
    return Place()
