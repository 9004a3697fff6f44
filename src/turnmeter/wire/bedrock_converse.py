"""Bedrock Converse, whose shapes Amazon's own models also use through Invoke."""

from collections.abc import Mapping
from typing import Any

from msgspec import Raw, Struct
from msgspec.json import Decoder

from turnmeter.events.calls import Usage
from turnmeter.wire import lenient
from turnmeter.wire.counts import Count, total
from turnmeter.wire.reply import Reply
from turnmeter.wire.request import (
    ABSENT,
    REPLY,
    ROLES,
    SYSTEM,
    TOOL_CALL,
    TOOL_RESULT,
    USER,
    Part,
    Request,
    as_text,
    forced_tool,
    media,
)


class _Camel(Struct, rename="camel", gc=False):
    pass


class _Tool(_Camel):
    """A tool's use or its result."""

    type: str | None = None
    tool_use_id: str | None = None
    name: str | None = None
    input: Raw = ABSENT
    content: "list[_Block] | None" = None
    status: str | None = None


class _Reasoning(_Camel):
    text: str | None = None
    reasoning_text: "_Reasoning | None" = None


class _Block(_Camel):
    text: str | None = None
    json: Raw = ABSENT
    tool_use: _Tool | None = None
    tool_result: _Tool | list[Raw] | None = None
    reasoning_content: _Reasoning | None = None
    image: Raw = ABSENT
    document: Raw = ABSENT
    video: Raw = ABSENT
    audio: Raw = ABSENT
    cache_point: Raw = ABSENT

    def payload(self) -> Raw:
        return self.image or self.document or self.video or self.audio


class _Message(_Camel):
    role: str | None = None
    content: list[_Block] = []


class _Config(_Camel):
    tools: Raw = ABSENT
    tool_choice: Any = None
    max_tokens: int | None = None


class _Request(_Camel):
    system: list[_Block] = []
    messages: list[_Message] = []
    tool_config: _Config | None = None
    inference_config: _Config | None = None
    guardrail_config: Raw = ABSENT


_decode_request = Decoder(_Request, strict=False).decode


def read_request(body: bytes) -> Request:
    sent = _decode_request(body)
    parts: list[Part] = []
    _add_blocks(parts, SYSTEM, sent.system, 0)
    for position, message in enumerate(sent.messages, 1):
        _add_blocks(parts, ROLES.get(message.role, USER), message.content, position)
    tools, cap = sent.tool_config or _Config(), (sent.inference_config or _Config()).max_tokens
    request = Request("bedrock-converse", None, parts, tools.tools, forced_tool(tools.tool_choice), False, cap)
    ends = sent.system[-1:] + (sent.messages[-1].content[-1:] if sent.messages else [])
    if any(block.cache_point for block in ends):
        request.cache_asked = "on"
    if sent.guardrail_config:  # billed by the text unit: https://aws.amazon.com/bedrock/pricing/
        request.unpriced_item = "guardrails"
    return request


def _add_blocks(parts: list[Part], kind: int, blocks: list[_Block], position: int) -> None:
    for block in blocks:
        if block.text is not None:
            parts.append(Part(kind, block.text, position))
        elif use := block.tool_use:
            use_kind = REPLY if use.type == "server_tool_use" else TOOL_CALL
            parts.append(Part(use_kind, as_text(use.input), position, use.tool_use_id, use.name))
        elif isinstance(result := block.tool_result, _Tool):
            content = result.content or []
            text = "".join([each.text or as_text(each.json) for each in content])
            result_kind = REPLY if kind == REPLY else TOOL_RESULT
            parts.append(Part(result_kind, text, position, result.tool_use_id, None, result.status == "error"))
            parts += [media(each.payload(), position) for each in content if each.payload()]
        elif block.payload():
            parts.append(media(block.payload(), position))


class _CacheDetail(_Camel):
    ttl: str | None = None
    input_tokens: Count = None


class _Usage(_Camel):
    input_tokens: Count = None
    output_tokens: Count = None
    cache_read_input_tokens: Count = None
    cache_read_input_token_count: Count = None
    cache_write_input_tokens: Count = None
    cache_write_input_token_count: Count = None
    cache_details: list[_CacheDetail] | None = None


class _Tier(_Camel):
    type: str | None = None
    latency: str | None = None


class _Trace(_Camel):
    prompt_router: "_Trace | None" = None
    invoked_model_id: str | None = None


class _Event(_Camel):
    """A whole reply, or an event of a stream under its name."""

    output: "_Event | None" = None
    content_block_start: "_Event | None" = None
    content_block_delta: "_Event | None" = None
    message_stop: "_Event | None" = None
    metadata: "_Event | None" = None
    message: _Message | str | None = None
    start: _Block | None = None
    delta: _Block | None = None
    stop_reason: str | None = None
    usage: _Usage | None = None
    service_tier: _Tier | None = None
    performance_config: _Tier | None = None
    trace: _Trace | None = None
    error: Any = None


_decode_event = lenient.decoder(_Event)


class ConverseReply(Reply):
    def read(self, document: bytes) -> None:
        outer = _decode_event(document)
        event = outer.content_block_delta or outer.content_block_start or outer.message_stop or outer.metadata or outer
        if block := event.delta or event.start:
            self._add_block(block)
        elif event.output and isinstance(event.output.message, _Message):
            for block in event.output.message.content:
                self._add_block(block)
        self.stop(event.stop_reason)
        if event.error:
            self.fail(event.error)
            self.ended = True
        if event.service_tier:
            self.service_tier = event.service_tier.type
        if event.performance_config and event.performance_config.latency == "optimized":
            self.service_tier = "optimized"
        if event.trace and event.trace.prompt_router:
            self.model = event.trace.prompt_router.invoked_model_id
        if usage := event.usage:
            read = _either(usage.cache_read_input_tokens, usage.cache_read_input_token_count)
            written = _either(usage.cache_write_input_tokens, usage.cache_write_input_token_count)
            counts = metered(usage.input_tokens, usage.output_tokens, read, written)
            long_lived = (each.input_tokens for each in usage.cache_details or () if each.ttl == "1h")
            counts.cache_write_1h_tokens = total(*long_lived)
            self.count(counts)
            self.complete = self.ended = True

    def end(self, request: Request, headers: Mapping[str, str]) -> None:
        self.unpriced_item = self.unpriced_item or request.unpriced_item

    def _add_block(self, block: _Block) -> None:
        self.add_text(block.text)
        if use := block.tool_use:
            self.add_arguments(as_text(use.input))
            if use.type == "server_tool_use":
                self.unpriced_item = "hosted_tools"
            elif use.name:
                self.add_tool_call(use.name, use.tool_use_id)
        elif reasoning := block.reasoning_content:
            self.add_output(len((reasoning.reasoning_text or reasoning).text or ""))


def metered(fresh: int | None, output: int | None, read: int | None, written: int | None) -> Usage:
    """Bedrock's input count leaves out the cache."""
    input_tokens = None if fresh is None else total(fresh, read, written)
    return Usage(input_tokens=input_tokens, output_tokens=output, cache_read_tokens=read, cache_write_tokens=written)


def _either(count: int | None, same_count: int | None) -> int | None:
    return same_count if count is None else count
