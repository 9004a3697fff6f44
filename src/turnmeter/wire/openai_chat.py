"""OpenAI Chat Completions and the older text completions, with the vendors that speak them."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal

from msgspec import Raw, Struct
from msgspec.json import Decoder, encode

from turnmeter.prices.rates import LOCAL
from turnmeter.wire import lenient
from turnmeter.wire.counts import Count
from turnmeter.wire.framing import UNREADABLE
from turnmeter.wire.openai_usage import OpenAIUsage
from turnmeter.wire.reply import MAX_TOOL_CALLS, Reply, model_name
from turnmeter.wire.request import (
    ABSENT,
    REPLY,
    ROLES,
    TOOL_CALL,
    TOOL_RESULT,
    USER,
    Block,
    Content,
    Part,
    Request,
    add_content,
    add_tool_result,
    forced_tool,
    media,
    wants_json,
)


class _Function(Struct, gc=False):
    name: str | None = None
    arguments: Any = None  # an object at Ollama
    input: str | None = None  # a custom tool's

    def text(self) -> str:
        arguments = self.arguments or self.input or ""
        return arguments if isinstance(arguments, str) else encode(arguments).decode()


class ToolCall(Struct, gc=False):
    id: str | None = None
    index: int | None = None
    function: _Function | None = None
    custom: _Function | None = None


class Message(Struct, gc=False):
    role: str | None = None
    content: Content = None
    name: str | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None
    function_call: _Function | None = None
    images: list[Raw] | None = None

    def calls(self) -> list[ToolCall]:
        return self.tool_calls or ([ToolCall(function=self.function_call)] if self.function_call else [])


class _Request(Struct, gc=False):
    model: str | None = None
    messages: list[Message] | None = None
    prompt: Any = None
    tools: Raw = ABSENT
    functions: Raw = ABSENT
    tool_choice: Any = None
    function_call: Any = None
    stream: bool | None = None
    max_tokens: int | None = None
    max_completion_tokens: int | None = None
    n: int | None = None
    response_format: Raw = ABSENT
    prompt_cache_key: Any = None
    prompt_cache_retention: Any = None


_decode_request = Decoder(_Request, strict=False).decode


def read_request(body: bytes) -> Request | None:
    sent = _decode_request(body)
    if sent.messages is not None:
        api, parts = "openai-chat", read_messages(sent.messages)
    elif sent.prompt is not None:
        api, parts = "openai-completions", [Part(USER, str(sent.prompt), 1)]
    else:
        return None
    choice = sent.tool_choice or sent.function_call
    cap = sent.max_completion_tokens or sent.max_tokens
    forced = forced_tool(choice) if choice else None
    request = Request(api, sent.model, parts, sent.tools or sent.functions, forced, bool(sent.stream), cap)
    request.choices = sent.n
    if sent.prompt_cache_key or sent.prompt_cache_retention:
        request.cache_asked = "long" if sent.prompt_cache_retention == "24h" else "on"
    if sent.response_format:
        request.structured = wants_json(sent.response_format)
    return request


def read_messages(messages: list[Message]) -> list[Part]:
    parts: list[Part] = []
    for position, message in enumerate(messages, 1):
        kind, content = ROLES.get(message.role, USER), message.content
        if kind == TOOL_RESULT:
            add_tool_result(parts, content, position, message.tool_call_id, message.name)
        elif not content:
            pass
        elif isinstance(content, str):
            parts.append(Part(kind, content, position))
        else:
            add_content(parts, kind, content, position)
        if kind == REPLY and (message.tool_calls or message.function_call):
            for call in message.calls():
                if function := call.function or call.custom:
                    parts.append(Part(TOOL_CALL, function.text(), position, call.id, function.name))
        elif message.images:
            parts += [media(image, position) for image in message.images]
    return parts


class _Audio(Struct, gc=False):
    """Only its presence matters."""


class Answer(Message, gc=False):
    refusal: str | None = None
    reasoning: Any = None
    reasoning_content: str | None = None
    thinking: Any = None
    audio: _Audio | None = None
    executed_tools: Raw = ABSENT  # Groq


class _Choice(Struct, gc=False):
    index: int | None = None
    delta: Answer | None = None
    message: Answer | None = None
    text: str | None = None
    finish_reason: str | None = None
    usage: OpenAIUsage | None = None  # Moonshot
    error: Any = None  # OpenRouter


class _ModelUsage(Struct, gc=False):
    usage: OpenAIUsage
    model: str | None = None


class _Breakdown(Struct, gc=False):
    models: list[_ModelUsage] | None = None


class _Billed(Struct, gc=False):
    usage: OpenAIUsage | None = None
    usage_breakdown: _Breakdown | None = None
    error: Any = None


class _Completion(_Billed, gc=False):
    id: Any = None
    model: str | None = None
    service_tier: str | None = None
    choices: list[_Choice] | None = None
    x_groq: _Billed | None = None
    object: str | None = None
    code: Count | str = None
    system_fingerprint: Raw = ABSENT


class _Text(Struct, gc=False, forbid_unknown_fields=True):
    content: str


class _TextChoice(Struct, gc=False):
    delta: _Text
    index: Literal[0] = 0
    finish_reason: None = None


class _TextChunk(Struct, gc=False):
    """Most chunks of a stream. One that tells anything more does not fit."""

    choices: tuple[_TextChoice]
    usage: None = None
    x_groq: None = None
    error: None = None


_decode_reply = lenient.decoder(_Completion)
# How Ollama (openai/openai.go), llama.cpp (its build) and vLLM sign a reply. LM Studio repeats the model's name.
_is_local_server = re.compile(rb'"(?:fp_ollama"|b\d+-[0-9a-f]+"|vllm-)').match
_decode_text = Decoder(_TextChunk).decode


@lru_cache(maxsize=64)
def _runs_locally(fingerprint: bytes, model: str | None) -> bool:
    return bool(_is_local_server(fingerprint)) or fingerprint == f'"{model}"'.encode()


class ChatReply(Reply):
    _calls_seen: frozenset[object] = frozenset()
    _fingerprint: bytes = b""

    def read(self, document: bytes) -> None:
        if document == b"[DONE]":
            self.complete = self.ended = True
            return
        chunk = _decode_reply(document)
        if not self.model:  # Azure opens with an empty chunk
            self.model, self.response_id, self._fingerprint = chunk.model, chunk.id, bytes(chunk.system_fingerprint)
        if chunk.service_tier:
            self.service_tier = chunk.service_tier
        for choice in chunk.choices or ():
            if choice.index:
                continue
            if choice.delta:
                self.add_answer(choice.delta)
            elif choice.message:
                self.add_answer(choice.message)
                self.complete = True
            else:
                self.add_text(choice.text)
            if choice.finish_reason:
                self.stop(choice.finish_reason)
                if choice.usage:
                    choice.usage.report(self)
                if choice.error:
                    self.fail(choice.error)
        if chunk.x_groq:
            self._read_bill(chunk.x_groq)
        if chunk.usage or chunk.error:
            self._read_bill(chunk)
        elif chunk.object == "error":  # vLLM
            self.fail({"code": chunk.code})

    def end(self, request: Request, headers: Mapping[str, str]) -> None:
        if self._fingerprint and _runs_locally(self._fingerprint, self.model):
            self.service_tier = LOCAL
        elif self.usage and self.model and "-search-" in self.model and "gpt-" in self.model:
            # These search on every call: https://developers.openai.com/api/docs/guides/tools-web-search
            self.usage.web_searches = self.usage.web_searches or 1

    def read_plain_text(self, events: list[bytes]) -> int:
        texts = []
        with suppress(*UNREADABLE):
            for event in events:
                texts.append(_decode_text(event.removeprefix(b"data:")).choices[0].delta.content)
        self.add_text("".join(texts))
        return len(texts)

    def add_answer(self, answer: Answer) -> None:
        if isinstance(answer.content, str):
            self.add_text(answer.content)
        elif answer.content:
            for block in answer.content:
                self.add_text(block.text if isinstance(block, Block) else block)
            self.has_output = True
        if aside := answer.reasoning_content or answer.reasoning or answer.thinking or answer.refusal:
            self.add_output(len(str(aside)))
        if answer.audio:
            self.has_output = True
        if answer.executed_tools and len(answer.executed_tools) > len("null"):
            self.unpriced_item = "hosted_tools"
        if answer.tool_calls or answer.function_call:
            for call in answer.calls():
                self._add_call(call)

    def _add_call(self, call: ToolCall) -> None:
        function = call.function or call.custom
        if function is None:
            return
        self.add_arguments(function.text())
        # Some vendors repeat the name on every fragment of a call, and some give every call index 0.
        known = call.index is not None and {(call.index, call.id), call.id or call.index} & self._calls_seen
        if function.name and not known and len(self.tool_calls) < MAX_TOOL_CALLS:
            self._calls_seen |= {(call.index, call.id), call.index}
            self.add_tool_call(function.name, call.id)

    def _read_bill(self, bill: _Billed) -> None:
        if bill.usage:
            bill.usage.report(self)
        if bill.usage_breakdown and bill.usage_breakdown.models:
            self.usage_by_model = tuple(
                each.usage.tokens(model_name(each.model)) for each in bill.usage_breakdown.models
            )
        if bill.error:
            self.fail(bill.error)
