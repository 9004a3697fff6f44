"""What a reply tells, in the same terms for every API."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, ClassVar

from msgspec import Struct

from turnmeter.events.calls import Call, Compaction, Usage
from turnmeter.wire.counts import COUNTS

if TYPE_CHECKING:
    from turnmeter.wire.request import Request

OPENING_CHARS = 64
ARGUMENT_CHARS = 512
MAX_TOOL_CALLS = 1024

_is_identifier = re.compile(r"[A-Za-z0-9_.:/-]{1,64}").fullmatch
is_response_id = re.compile(r"[\w.:/=+-]{1,128}", re.ASCII).fullmatch
# Reasons for stopping that mean a failure: Zhipu's network_error, DeepSeek's insufficient_system_resource, vLLM's
# abort, Cohere's TIMEOUT, Bedrock's malformed_tool_use and Gemini's MALFORMED_FUNCTION_CALL are among them.
# Anthropic's server_timeout is not: like pause_turn, it is a pause that the program resumes.
_FAILURE = re.compile(
    "error|fail|(?<!server_)timeout|timed_out|abort|overload|unavailable|insufficient|malformed|unexpected_|missing_",
    re.IGNORECASE,
)


class Reply(Struct, gc=False):
    """Gathers facts from a plain body or from each event of a stream. One subclass per API implements `read`."""

    streams_lines: ClassVar[bool] = False  # its stream may be a document on each line
    always_lines: ClassVar[bool] = False
    may_be_opaque: ClassVar[bool] = False  # its body may be sound, or plain text

    model: str | None = None
    response_id: str | None = None
    service_tier: str | None = None
    region: str | None = None
    stop_reason: str | None = None
    error_type: str | None = None
    usage: Usage | None = None
    usage_by_model: tuple[Usage, ...] = ()
    reported_cost_usd: float | None = None
    unpriced_item: str | None = None
    context_tokens: int | None = None
    compaction: Compaction | None = None
    tool_calls: tuple[str, ...] = ()
    first_call_id: str | None = None
    hosted_marks: tuple[Any, ...] = ()  # the starts and ends of tools that the provider calls, until they are taken
    results: "Sequence[Reply]" = ()  # of a batch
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

    def end(self, request: "Request", headers: Mapping[str, str]) -> None:
        """Called last, for what only the whole reply, its headers or its request can tell."""

    def count(self, usage: Usage) -> None:
        """Take newer counts. A zero that comes after a count is a placeholder, and does not replace it."""
        if (earlier := self.usage) and (
            (earlier.input_tokens and not usage.input_tokens)
            or (earlier.output_tokens and not usage.output_tokens)
            or (earlier.cache_read_tokens and not usage.cache_read_tokens)
        ):
            for name in COUNTS:
                if not getattr(usage, name) and getattr(earlier, name) is not None:
                    setattr(usage, name, getattr(earlier, name))
        self.usage = usage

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
            self.stop_reason, failure = stop_reason_of(reason)
            self.complete, self.error_type = True, self.error_type or failure

    def fail(self, error: object) -> None:
        self.error_type = error_type(error) or self.error_type or "error"


def describe(call: Call, reply: Reply) -> None:
    """Put the facts of a reply on its call."""
    if isinstance(reply.response_id, str) and is_response_id(reply.response_id):
        call.response_id = reply.response_id
    call.model = model_name(reply.model) or call.model
    call.service_tier, call.stop_reason = identifier(reply.service_tier), reply.stop_reason
    call.usage, call.usage_by_model, call.reported_cost_usd = reply.usage, reply.usage_by_model, reply.reported_cost_usd
    call.context_tokens, call.compaction = reply.context_tokens, reply.compaction
    call.tool_calls, call.reply_chars = reply.tool_calls, reply.chars
    call.unpriced_item, call.region = reply.unpriced_item, reply.region


@lru_cache(maxsize=64)
def stop_reason_of(reason: str) -> tuple[str | None, str | None]:
    """As it may be stored, and again if it means a failure."""
    name = identifier(reason)
    return name, name if name and _FAILURE.search(name) else None


@lru_cache(maxsize=256)
def identifier(value: str | None) -> str | None:
    """`value`, unless it could be a sentence: providers and models put text in fields meant for names."""
    return value if value and _is_identifier(value) else None


@lru_cache(maxsize=256)
def model_name(name: str | None) -> str | None:
    return name if name and len(name) <= 256 and name.isprintable() else None


@lru_cache(maxsize=256)
def tool_name(name: str | None) -> str:
    return identifier(name) or "(invalid name)"


def error_type(error: Any) -> str | None:
    """The most specific of the names that providers give an error. Never its message."""
    if not isinstance(error, dict):
        return None
    names = (error.get(key) for key in ("code", "status", "type", "__type"))
    found = (identifier(name) for name in names if isinstance(name, str) and not name.isdigit())
    return error_type(error.get("error")) or next(filter(None, found), None)
