"""The two ends of a call to an MCP tool. Each end has a clock of its own, so only durations are compared."""

import re
from typing import Annotated, Literal

from msgspec import Meta

from turnmeter.events.base import Event, TurnEvent, asks

Traffic = Literal["own", "third_party", "unclassified"]
Ms = Annotated[float, Meta(ge=0, le=1e9)]

TOOL_ERROR = "tool_error"  # the server answered, and the answer was a failure

_is_trip_id = re.compile("[0-9a-f]{16,32}").fullmatch


class ToolCallEnd(TurnEvent, kw_only=True):
    """What either end can tell."""

    tool: Annotated[str, asks("Which tool was called?")]
    trip_id: Annotated[str | None, asks("Which record at the other end is of the same call?")] = None
    request_ms: Annotated[Ms | None, asks("How long did the server take, from the request's arrival?")] = None
    handler_ms: Annotated[Ms | None, asks("How much of that was the tool's own code?")] = None
    argument_chars: Annotated[int | None, asks("How large were the arguments?")] = None
    result_chars: Annotated[int | None, asks("How large was the result?")] = None
    error_type: Annotated[str | None, asks("Did the call fail, and how?")] = None


class RoundTrip(ToolCallEnd, kw_only=True, tag="round_trip"):
    """A call as its caller saw it, with the server's clocks if they came back with the result."""

    client_ms: Annotated[Ms | None, asks("How long did the caller wait?")] = None
    server: Annotated[str | None, asks("Which server's probes speak for this call?")] = None
    provider: Annotated[str | None, asks("Which model provider made the call, if the program did not?")] = None
    overlapped: Annotated[bool, asks("Might the wait include the provider's work on another call?")] = False
    first_call: Annotated[bool, asks("Was it a first call, which pays for setting up?")] = False
    listing_ms: Annotated[Ms | None, asks("How long did the tools/list that the SDK added take?")] = None
    probe: Annotated[bool, asks("Was it sent by `turnmeter probe`, to a tool that does no I/O?")] = False
    proxy_event_id: Annotated[str | None, asks("Which event of the proxy's is the same call, to count once?")] = None


class Served(ToolCallEnd, kw_only=True, tag="served"):
    """A call as the server saw it. Servers in other languages write this line themselves."""

    traffic: Annotated[Traffic, asks("Was the caller verified as ours, or as a stranger?")] = "unclassified"


def trip_id(value: object) -> str | None:
    """Any caller can send anything in place of an id, and only an id may be written."""
    return value if isinstance(value, str) and _is_trip_id(value) else None


EVENT_TYPES: tuple[type[Event], ...] = (RoundTrip, Served)
