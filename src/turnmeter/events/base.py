"""What every event shares."""

from typing import Annotated, Any

from msgspec import Meta, Struct

FORMAT_VERSION = 1
# Opens every line, so that events can be told apart from the rest of a mixed log.
LINE_PREFIX = b'{"turnmeter":%d,' % FORMAT_VERSION


def asks(question: str) -> Meta:
    """A field is recorded only if it answers a question; `turnmeter fields` prints them."""
    return Meta(description=question)


class Record(Struct, kw_only=True, omit_defaults=True, gc=False):
    """A value written to disk. A field at its default is left out of the line."""


class Event(Record, kw_only=True, tag_field="type"):
    event_id: Annotated[str, asks("Have we read this event before?")] = ""
    run_id: Annotated[str, asks("Which run of the program was this?")] = ""
    started_at: Annotated[float, asks("When did it begin, in seconds since the Unix epoch?")]


class TurnEvent(Event, kw_only=True):
    """Names its turn in full, so that it stands alone if the process dies before the turn ends."""

    turn_id: Annotated[str | None, asks("Which turn does it belong to?")] = None
    outer_turn_ids: Annotated[tuple[str, ...], asks("Which turns enclose that one, outermost first?")] = ()
    session_id: Annotated[str | None, asks("Which session was its turn in, as far as was known then?")] = None
    turn_name: Annotated[str | None, asks("What kind of turn is it?")] = None
    inferred: Annotated[bool, asks("Was the turn inferred from the conversation, not marked?")] = False
    agent: Annotated[str | None, asks("Which agent did the work?")] = None
    labels: Annotated[dict[str, str] | None, asks("How did the program label the turn?")] = None
    trace_id: Annotated[str | None, asks("Which OpenTelemetry trace is it part of?")] = None
    span_id: Annotated[str | None, asks("Which span told of it, if it came in as one?")] = None
    parent_span_id: Annotated[str | None, asks("Which of the application's spans is it directly under?")] = None
    instrumentor: Annotated[str | None, asks("Which library made the span? Two may tell of one call.")] = None

    def turn_fields(self) -> dict[str, Any]:
        """For another event of the same turn."""
        return {
            name: getattr(self, name) for name in TurnEvent.__struct_fields__ if name not in Event.__struct_fields__
        }
