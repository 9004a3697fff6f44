"""The stream events between which a provider calls an MCP tool itself. They are rare, so they are decoded apart."""

from msgspec import Raw, Struct

from turnmeter.wire import lenient
from turnmeter.wire.request import ABSENT


class Started(Struct, gc=False):
    """The model has written the arguments, so what follows is no longer generation."""

    call_id: str | None
    tool: str | None
    server: str | None
    argument_chars: int | None = None


class Ended(Struct, gc=False):
    call_id: str | None
    failed: bool
    result_chars: int | None = None


class _Call(Struct, gc=False):
    id: str | None = None
    name: str | None = None
    server_name: str | None = None
    server_label: str | None = None
    tool_use_id: str | None = None
    is_error: bool | None = None
    content: Raw = ABSENT


class _Event(Struct, gc=False):
    content_block: _Call | None = None  # Anthropic
    item: _Call | None = None  # OpenAI
    item_id: str | None = None
    arguments: str = ""


decode_event = lenient.decoder(_Event)


def announced(document: bytes) -> Started:
    """The call that an event names, before its arguments are written."""
    event = decode_event(document)
    call = event.content_block or event.item or _Call()
    return Started(call.id, call.name, call.server_name or call.server_label)


def answered(document: bytes) -> Ended:
    """Anthropic's result block."""
    result = decode_event(document).content_block or _Call()
    return Ended(result.tool_use_id, bool(result.is_error), len(result.content))
