"""Anthropic Messages, direct or through Vertex and Bedrock."""

from collections.abc import Mapping
from typing import Any

from msgspec import Raw, Struct, field
from msgspec.json import Decoder

from turnmeter.events.calls import Compaction, Usage
from turnmeter.wire import hosted, lenient
from turnmeter.wire.counts import Count, summed, total
from turnmeter.wire.reply import MAX_TOOL_CALLS, Reply, identifier, model_name
from turnmeter.wire.request import (
    ABSENT,
    ROLES,
    SYSTEM,
    USER,
    Content,
    Part,
    Request,
    add_content,
    as_text,
    ends_in_cache_mark,
    forced_tool,
    wants_json,
)


class _Message(Struct, gc=False):
    role: str
    content: Content = None


class _Thread(Struct, gc=False):
    previous_message_id: str | None = None


class _Request(Struct, gc=False):
    model: str | None = None
    anthropic_version: str | None = None  # where the URL names the model
    system: Content = None
    messages: list[_Message] | None = None
    tools: Raw = ABSENT
    tool_choice: Any = None
    stream: bool | None = None
    max_tokens: int | None = None
    thread: _Thread | None = None
    output_config: Raw = ABSENT
    cache_control: Any = None


_decode_request = Decoder(_Request, strict=False).decode


def read_request(body: bytes) -> Request | None:
    sent = _decode_request(body)
    if sent.messages is None or not (sent.model or sent.anthropic_version):
        return None
    parts: list[Part] = []
    add_content(parts, SYSTEM, sent.system, 0)
    for position, message in enumerate(sent.messages, 1):
        if isinstance(message.content, str):
            parts.append(Part(ROLES.get(message.role, USER), message.content, position))
        else:
            add_content(parts, ROLES.get(message.role, USER), message.content, position)
    forced = forced_tool(sent.tool_choice)
    request = Request("anthropic", sent.model, parts, sent.tools, forced, bool(sent.stream), sent.max_tokens)
    if sent.output_config:
        request.structured = wants_json(sent.output_config)
    last = sent.messages[-1].content if sent.messages else None
    if sent.cache_control or ends_in_cache_mark(sent.system) or ends_in_cache_mark(last):
        request.cache_asked = "on"
    if sent.thread and sent.thread.previous_message_id:
        request.follows, request.inherits = sent.thread.previous_message_id, True
    return request


class _Details(Struct, gc=False):
    ephemeral_1h_input_tokens: Count = None
    thinking_tokens: Count = None
    web_search_requests: Count = None


class _Usage(Struct, gc=False):
    type: str | None = None
    model: str | None = None
    input_tokens: Count = None
    output_tokens: Count = None
    cache_read_input_tokens: Count = None
    cache_creation_input_tokens: Count = None
    cache_creation: _Details | None = None
    output_tokens_details: _Details | None = None
    server_tool_use: _Details | None = None
    service_tier: str | None = None
    speed: str | None = None
    inference_geo: str | None = None
    iterations: list["_Usage"] | None = None

    def prompt_tokens(self) -> int:
        return (self.input_tokens or 0) + (self.cache_read_input_tokens or 0) + (self.cache_creation_input_tokens or 0)

    def tokens(self) -> Usage:
        read, written = self.cache_read_input_tokens, self.cache_creation_input_tokens
        return Usage(
            input_tokens=None if self.input_tokens is None else self.input_tokens + (read or 0) + (written or 0),
            output_tokens=self.output_tokens,
            cache_read_tokens=read,
            cache_write_tokens=written,
            cache_write_1h_tokens=(self.cache_creation or _NO_DETAILS).ephemeral_1h_input_tokens or None,
            reasoning_tokens=(self.output_tokens_details or _NO_DETAILS).thinking_tokens,
            web_searches=(self.server_tool_use or _NO_DETAILS).web_search_requests or None,
        )


class _Refusal(Struct, gc=False):
    """Why a model declined or, in a fallback block, which model did."""

    category: str | None = None
    model: str | None = None


class _Block(Struct, gc=False):
    """A content block, or a delta to a block or to the message."""

    type: str | None = None
    id: str | None = None
    name: str | None = None
    text: str | None = None
    thinking: str | None = None
    partial_json: str | None = None
    input: Raw = ABSENT
    stop_reason: str | None = None
    stop_details: _Refusal | None = None
    trigger: _Refusal | None = None
    declined: _Refusal | None = field(default=None, name="from")
    to: _Refusal | None = None


class _Edit(Struct, gc=False):
    cleared_input_tokens: Count = None


class _Edits(Struct, gc=False):
    applied_edits: list[_Edit] | None = None


class _Event(Struct, gc=False):
    """An event of a stream, or a whole message."""

    type: str | None = None
    delta: _Block | None = None
    content_block: _Block | None = None
    message: "_Event | str | None" = None
    id: Any = None
    model: str | None = None
    content: list[_Block] | None = None
    stop_reason: str | None = None
    stop_details: _Refusal | None = None
    usage: _Usage | None = None
    context_management: _Edits | None = None
    error: Any = None


_NO_DETAILS = _Details()
_NO_REFUSAL = _Refusal()
# A refusal before any output reports tokens, but in these categories they are not billed:
# https://platform.claude.com/docs/en/build-with-claude/refusals-and-fallback/pricing
UNBILLED_REFUSALS = (None, "cyber", "cryptanalysis", "general_harms")
_decode_event = lenient.decoder(_Event)


class AnthropicReply(Reply):
    _reported: _Usage | None = None
    _hosted: hosted.Started | None = None  # the MCP call whose block is open
    _chars_before_hosted: int = 0
    _refusals: tuple[tuple[str | None, str | None], ...] = ()  # each model that declined, and the category
    _server_tools: frozenset[str] = frozenset()

    def read(self, document: bytes) -> None:
        event = _decode_event(document)
        if event.type == "content_block_delta" and event.delta:
            self._add_block(event.delta)
        elif event.content_block:
            self._add_block(event.content_block)
            if event.content_block.type == "mcp_tool_use":
                self._hosted, self._chars_before_hosted = hosted.announced(document), self.chars
            elif event.content_block.type == "mcp_tool_result":
                self.hosted_marks += (hosted.answered(document),)
        elif self._hosted and event.type == "content_block_stop":
            self._hosted.argument_chars = self.chars - self._chars_before_hosted or None
            self.hosted_marks += (self._hosted,)
            self._hosted = None
        elif event.error or event.type == "error":
            self.fail(event.error)
            self.ended = True
        elif isinstance(event.message, _Event):
            if event.message.usage:
                event.message.usage.output_tokens = None  # a placeholder, until message_delta
            self._read_message(event.message)
        elif event.type == "message_stop":
            self.complete = self.ended = True
        else:
            self._read_message(event)
            self.complete = self.complete or event.content is not None

    def _read_message(self, message: _Event) -> None:
        self.model, self.response_id = message.model or self.model, message.id or self.response_id
        for block in message.content or ():
            self._add_block(block)
        self.stop((message.delta or message).stop_reason)
        if self.stop_reason == "refusal":
            self._note_refusal(self.model, (message.delta or message).stop_details)
        if message.usage:
            self._read_usage(message.usage)
        edits = message.context_management.applied_edits if message.context_management else None
        if edits and (cleared := total(*(edit.cleared_input_tokens for edit in edits))):
            self.compaction = self.compaction or Compaction()
            self.compaction.cleared_tokens = cleared

    def _add_block(self, block: _Block) -> None:
        if block.text:
            self.add_text(block.text)
        elif block.type == "tool_use":
            self.add_tool_call(block.name, block.id)
            self.add_arguments(as_text(block.input))
        elif block.partial_json:
            self.add_arguments(block.partial_json)
        elif block.type == "server_tool_use":
            self._server_tools |= {kind for kind in ("code_execution", "web_") if kind in (block.name or "")}
        elif block.type == "fallback":
            self._note_refusal((block.declined or _NO_REFUSAL).model, block.trigger)
            self.model = (block.to or _NO_REFUSAL).model or self.model
        else:
            self.add_output(len(block.thinking or ""))

    def _note_refusal(self, model: str | None, refusal: _Refusal | None) -> None:
        self._refusals = (*self._refusals[-MAX_TOOL_CALLS:], (model, (refusal or _NO_REFUSAL).category))

    def _read_usage(self, reported: _Usage) -> None:
        """Counts are running totals. Older streams leave out those that did not change, and some servers send zero."""
        if earlier := self._reported:
            shrunk = reported.prompt_tokens() < earlier.prompt_tokens() and not reported.iterations
            for name in _Usage.__struct_fields__:
                value = getattr(reported, name)
                if value is None or (value == 0 and (shrunk or name == "output_tokens") and getattr(earlier, name)):
                    setattr(reported, name, getattr(earlier, name))
        self._reported = reported
        self.usage = reported.tokens()
        self.service_tier = "fast" if reported.speed == "fast" else reported.service_tier
        if reported.inference_geo not in (None, "global", "not_available"):
            self.region = identifier(reported.inference_geo)
        if reported.iterations or self._refusals:
            self._read_iterations(self.usage, reported.iterations or [])

    def _read_iterations(self, usage: Usage, iterations: list[_Usage]) -> None:
        """The top level leaves out the passes that compacted the context, asked an advisor or were declined.

        https://platform.claude.com/docs/en/build-with-claude/refusals-and-fallback/server-side-fallback/pricing
        """
        answer = usage if self._is_billed(self.model, usage) else Usage(input_tokens=0, output_tokens=0)
        if compactions := [each.tokens() for each in iterations if each.type == "compaction"]:
            spent = summed(compactions)
            self.compaction = Compaction(input_tokens=spent.input_tokens, output_tokens=spent.output_tokens)
            self.usage = summed([usage, spent])
        others = [each for each in iterations if each.type == "advisor_message"]
        if messages := [each for each in iterations if each.type in ("message", "fallback_message")]:
            last = messages[-1]
            self.context_tokens = last.tokens().input_tokens
            if last.type == "fallback_message" and last.model:
                self.model = last.model
            others += [each for each in messages if last.model and each.model not in (None, last.model)]
        if others or answer is not usage:
            billed = [summed([each.tokens()], model_name(each.model)) for each in others]
            billed = [part for part in billed if self._is_billed(part.model, part)]
            self.usage_by_model = summed([answer, *compactions], model_name(self.model)), *billed

    def _is_billed(self, model: str | None, usage: Usage) -> bool:
        return usage.output_tokens != 0 or not any((model, each) in self._refusals for each in UNBILLED_REFUSALS)

    def end(self, request: Request, headers: Mapping[str, str]) -> None:
        # Billed by the container's hour, unless it serves the web tools:
        # https://platform.claude.com/docs/en/agents-and-tools/tool-use/code-execution-tool#usage-and-pricing
        if self._server_tools and "web_" not in self._server_tools:
            self.unpriced_item = "code_container"
