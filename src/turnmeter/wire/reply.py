"""What a reply tells, in the same terms for every API."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

from msgspec import Meta, Struct

from turnmeter.events.calls import Compaction, Usage

Count = Annotated[int, Meta(ge=0, le=2**31 - 1)] | None

OPENING_CHARS = 64
ARGUMENT_CHARS = 512
MAX_TOOL_CALLS = 1024

_is_identifier = re.compile(r"[A-Za-z0-9_.:/-]{1,64}").fullmatch


class Reply(Struct, gc=False):
    """Gathers facts from a plain body or from each event of a stream. One subclass per API implements `read`."""

    model: str | None = None
    response_id: str | None = None
    service_tier: str | None = None
    stop_reason: str | None = None
    error_type: str | None = None
    usage: Usage | None = None
    usage_by_model: tuple[Usage, ...] = ()
    reported_cost_usd: float | None = None
    context_tokens: int | None = None
    compaction: Compaction | None = None
    tool_calls: tuple[str, ...] = ()
    first_call_id: str | None = None
    hosted_marks: tuple[Any, ...] = ()  # the starts and ends of tools that the provider calls, until they are taken
    opening: str = ""  # the start of the text, by which a later request that quotes it is recognised
    arguments: str = ""  # the start of its tool calls' arguments, by which a sub-agent's prompt is recognised
    chars: int = 0
    has_output: bool = False
    background: bool = False  # it is finished later, and fetched by polling
    complete: bool = False  # the model finished, though usage may still follow
    ended: bool = False  # nothing more can follow

    def read(self, document: bytes) -> None:
        """Raises `msgspec.DecodeError` for a document that is not of this API."""
        raise NotImplementedError

    def read_plain_text(self, events: list[bytes]) -> int:
        """Take the first events of a stream's batch that add only text, if that is quicker, and say how many."""
        return 0

    def read_headers(self, headers: Mapping[str, str]) -> None:
        """Called last, for the APIs that put facts there."""

    def add_text(self, text: str | None) -> None:
        if text:
            self.chars += len(text)
            self.has_output = True
            if len(self.opening) < OPENING_CHARS:
                self.opening += text[:OPENING_CHARS]

    def add_output(self, chars: int) -> None:
        if chars:
            self.chars += chars
            self.has_output = True

    def add_arguments(self, text: str) -> None:
        self.add_output(len(text))
        if len(self.arguments) < ARGUMENT_CHARS:
            self.arguments += text[:ARGUMENT_CHARS]

    def add_tool_call(self, name: str | None, call_id: str | None) -> None:
        self.has_output = True
        if not self.tool_calls:
            self.first_call_id = call_id
        if len(self.tool_calls) < MAX_TOOL_CALLS:
            self.tool_calls += (tool_name(name),)

    def stop(self, reason: str | None) -> None:
        if reason:
            self.stop_reason = identifier(reason)
            self.complete = True

    def fail(self, error: object) -> None:
        self.error_type = error_type(error) or "error"


def identifier(value: str | None) -> str | None:
    """`value`, unless it could be a sentence: providers and models put text in fields meant for names."""
    return value if value and _is_identifier(value) else None


def tool_name(name: str | None) -> str:
    return identifier(name) or "(invalid name)"


def error_type(error: Any) -> str | None:
    """The most specific of the names that providers give an error. Never its message."""
    if not isinstance(error, dict):
        return None
    names = (error.get(key) for key in ("code", "status", "type", "__type"))
    found = (identifier(name) for name in names if isinstance(name, str) and not name.isdigit())
    return error_type(error.get("error")) or next(filter(None, found), None)


def total(*counts: int | None) -> int | None:
    """The sum of the counts that were reported, or None if none was."""
    reported = [count for count in counts if count is not None]
    return sum(reported) if reported else None
