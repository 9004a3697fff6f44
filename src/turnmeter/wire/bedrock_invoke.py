"""Bedrock Invoke: each model's own format, inside Bedrock's envelope and meter."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from msgspec import DecodeError, Raw, Struct, convert, field
from msgspec.json import Decoder

from turnmeter.events.calls import Usage
from turnmeter.wire import anthropic, bedrock_converse, openai_chat
from turnmeter.wire.reply import Count, Reply
from turnmeter.wire.request import ABSENT, USER, Part, Request, as_text


class _Request(Struct, gc=False):
    messages: Raw = ABSENT
    anthropic_version: Raw = ABSENT
    schemaVersion: Raw = ABSENT
    inferenceConfig: Raw = ABSENT
    textGenerationConfig: Raw = ABSENT
    prompt: str | None = None
    message: str | None = None
    inputText: str | None = None
    texts: Raw = ABSENT
    singleEmbeddingParams: Raw = ABSENT
    max_tokens: int | None = None
    max_tokens_to_sample: int | None = None
    max_gen_len: int | None = None


_decode_request = Decoder(_Request, strict=False).decode


def read_request(body: bytes, model: str) -> Request | None:
    sent = _decode_request(body)
    generates = sent.textGenerationConfig or "titan-t" in model
    if "embed" in model or sent.texts or sent.singleEmbeddingParams or (sent.inputText and not generates):
        return Request("embeddings", parts=[Part(USER, sent.inputText or as_text(sent.texts))])
    request: Request | None
    if sent.anthropic_version and sent.messages:
        request = anthropic.read_request(body)
    elif sent.messages and (sent.schemaVersion or sent.inferenceConfig or "amazon.nova" in model):
        request = bedrock_converse.read_request(body)
    elif sent.messages:
        request = openai_chat.read_request(body)
    elif text := sent.prompt or sent.message or sent.inputText:
        cap = sent.max_tokens or sent.max_tokens_to_sample or sent.max_gen_len
        return Request("bedrock-invoke", None, [Part(USER, text, 1)], max_output_tokens=cap)
    else:
        return None  # images, video and reranking
    if request:
        request.api, request.dialect = "bedrock-invoke", request.api
    return request


class _Text(Struct, gc=False):
    """A completion from Llama, Titan, Mistral, Cohere or the first Claudes."""

    generation: str | None = None
    outputText: str | None = None
    completion: str | None = None
    text: str | None = None
    stop_reason: str | None = None
    finish_reason: str | None = None
    completionReason: str | None = None
    results: "list[_Text] | None" = None
    outputs: "list[_Text] | None" = None
    generations: "list[_Text] | None" = None
    choices: "list[_Text] | None" = None


class _Meter(Struct, rename="camel", gc=False):
    input_token_count: Count = None
    output_token_count: Count = None
    cache_read_input_token_count: Count = None
    cache_write_input_token_count: Count = None

    def tokens(self) -> Usage | None:
        if self.input_token_count is None:
            return None
        cached = self.cache_read_input_token_count, self.cache_write_input_token_count
        return bedrock_converse.metered(self.input_token_count, self.output_token_count, *cached)


class _Chunk(Struct, gc=False):
    bytes: bytes


class _Envelope(Struct, gc=False):
    chunk: _Chunk | None = None
    meter: _Meter | None = field(default=None, name="amazon-bedrock-invocationMetrics")
    error: Any = None


_decode_text = Decoder(_Text).decode
_decode_envelope = Decoder(_Envelope, strict=False).decode
_METER_HEADERS = {
    "inputTokenCount": "x-amzn-bedrock-input-token-count",
    "outputTokenCount": "x-amzn-bedrock-output-token-count",
    "cacheReadInputTokenCount": "x-amzn-bedrock-cache-read-input-token-count",
    "cacheWriteInputTokenCount": "x-amzn-bedrock-cache-write-input-token-count",
}


def usage_in_headers(headers: Mapping[str, str]) -> Usage | None:
    with suppress(DecodeError):
        return convert({key: headers.get(name) for key, name in _METER_HEADERS.items()}, _Meter, strict=False).tokens()
    return None


class _TextReply(Reply):
    def read(self, document: bytes) -> None:
        whole = _decode_text(document)
        first = (whole.results or whole.outputs or whole.generations or whole.choices or [whole])[0]
        self.add_text(first.generation or first.outputText or first.completion or first.text)
        self.stop(first.stop_reason or first.finish_reason or first.completionReason)


class _Enveloped(Reply):
    """Mixed in before the reply of the model's own format. Bedrock's meter fills in where that has no usage."""

    def read(self, document: bytes) -> None:
        envelope = _decode_envelope(document)
        if envelope.error:
            self.ended = True
            return self.fail(envelope.error)
        if envelope.chunk:
            document = envelope.chunk.bytes
            envelope = _decode_envelope(document)
        with suppress(DecodeError):
            super().read(document)
        if envelope.meter:
            self.usage = self.usage or envelope.meter.tokens()
            self.complete = self.ended = True
        return None

    def read_headers(self, headers: Mapping[str, str]) -> None:
        self.usage = self.usage or usage_in_headers(headers)
        self.service_tier = headers.get("x-amzn-bedrock-service-tier") or self.service_tier
        self.model = None  # the id in the URL has the region, which sets the price


class _Anthropic(_Enveloped, anthropic.AnthropicReply): ...


class _Converse(_Enveloped, bedrock_converse.ConverseReply): ...


class _Chat(_Enveloped, openai_chat.ChatReply): ...


class _Completion(_Enveloped, _TextReply): ...


REPLIES: dict[str | None, type[Reply]] = {
    "anthropic": _Anthropic,
    "bedrock-converse": _Converse,
    "openai-chat": _Chat,
    None: _Completion,
}
