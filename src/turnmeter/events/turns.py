"""Turns, and what happens in them besides model calls."""

from typing import Annotated, Literal

from turnmeter.events.base import Event, TurnEvent, asks

Limit = Literal["calls", "tokens", "usd", "seconds"]
SENDER_SILENT = "sender_silent"  # a gap that counts senders. A count of -1 takes one back.


class Turn(TurnEvent, kw_only=True, tag="turn"):
    """The end of a marked or framework turn. An inferred turn has none: its calls describe it."""

    duration_ms: Annotated[float, asks("How long did the user wait?")]
    resumes: Annotated[str | None, asks("Which earlier end of the same turn does this one replace?")] = None
    error_type: Annotated[str | None, asks("Which exception ended the turn, if it did not return?")] = None


class ToolRun(TurnEvent, kw_only=True, tag="tool_run"):
    """One execution of a tool."""

    tool: Annotated[str, asks("Which tool ran?")]
    duration_ms: Annotated[float | None, asks("How long did it run?")] = None
    argument_chars: Annotated[int | None, asks("How large were its arguments?")] = None
    result_chars: Annotated[int | None, asks("How much did it return?")] = None
    error_type: Annotated[str | None, asks("Did it fail, and with which exception?")] = None


class Rejection(TurnEvent, kw_only=True, tag="rejection"):
    """A failed attempt of `turnmeter.retry`."""

    error_type: Annotated[str, asks("Why was the attempt rejected?")]
    fields: Annotated[tuple[str, ...], asks("Which declared fields failed validation?")] = ()
    gave_up: Annotated[bool, asks("Was this the last attempt allowed?")] = False


class Breach(TurnEvent, kw_only=True, tag="breach"):
    """A turn ran into a budget. Written once per budget and limit."""

    limit: Annotated[Limit, asks("Which limit was reached?")]
    allowed: Annotated[float, asks("What was the limit?")]
    spent: Annotated[float | None, asks("How much was spent, estimates included?")] = None
    stopped: Annotated[bool, asks("Was the turn stopped?")]
    overshot: Annotated[bool, asks("If not, had a budget that stops been passed by work already under way?")] = False
    scope: Annotated[str | None, asks("Who shares it, if it is wider than a turn: each tenant each day, say?")] = None


class Gap(Event, kw_only=True, tag="gap"):
    """Something that the record lacks."""

    kind: Annotated[Literal["lost", "not_observed"], asks("Did we lose events, or meet traffic that we cannot see?")]
    reason: Annotated[str, asks("Why, as a short identifier such as disk_full or litellm_rust?")]
    count: Annotated[int, asks("How many events or requests are missing?")] = 1
