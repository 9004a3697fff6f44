"""Bedrock Invoke: each model's own format, inside Bedrock's envelope and meter."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from msgspec import DecodeError, Raw, Struct, field
from msgspec.json import Decoder, encode

from turnmeter.events.calls import Usage
from turnmeter.wire import anthropic, bedrock_converse, lenient, openai_chat
from turnmeter.wire.counts import Count
from turnmeter.wire.reply import Reply
from turnmeter.wire.request import ABSENT, USER, Part, Request, as_text, media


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
    elif (text := sent.prompt or sent.message or sent.inputText) and "stability." not in model:
        cap = sent.max_tokens or sent.max_tokens_to_sample or sent.max_gen_len
        return Request("bedrock-invoke", None, [Part(USER, text, 1)], max_output_tokens=cap)
    else:
        return Request("rerank" if "rerank" in model else "images", parts=[media(body, 1)])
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
        if self.input_token_count is None and self.output_token_count is None:
            return None
        cached = self.cache_read_input_token_count, self.cache_write_input_token_count
        return bedrock_converse.metered(self.input_token_count, self.output_token_count, *cached)


class _Chunk(Struct, gc=False):
    bytes: bytes


class _Envelope(Struct, gc=False):
    chunk: _Chunk | None = None
    meter: _Meter | None = field(default=None, name="amazon-bedrock-invocationMetrics")
    error: Any = None


_decode_text = lenient.decoder(_Text)
_decode_envelope = lenient.decoder(_Envelope)
_decode_meter = lenient.decoder(_Meter)
_METER_HEADERS = {
    "inputTokenCount": "x-amzn-bedrock-input-token-count",
    "outputTokenCount": "x-amzn-bedrock-output-token-count",
    "cacheReadInputTokenCount": "x-amzn-bedrock-cache-read-input-token-count",
    "cacheWriteInputTokenCount": "x-amzn-bedrock-cache-write-input-token-count",
}


def usage_in_headers(headers: Mapping[str, str]) -> Usage | None:
    told = {key: value for key, name in _METER_HEADERS.items() if (value := headers.get(name))}
    return _decode_meter(encode(told)).tokens() if told else None


class _TextReply(Reply):
    def read(self, document: bytes) -> None:
        whole = _decode_text(document)
        first = (whole.results or whole.outputs or whole.generations or whole.choices or [whole])[0]
        self.add_text(first.generation or first.outputText or first.completion or first.text)
        self.stop(first.stop_reason or first.finish_reason or first.completionReason)


class _Enveloped(Reply):
    """Mixed in before the reply of the model's own format. Bedrock's meter fills in the counts that it lacks."""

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
            self._fill_in(envelope.meter.tokens())
            self.complete = self.ended = True
        return None

    def end(self, request: Request, headers: Mapping[str, str]) -> None:
        self._fill_in(usage_in_headers(headers))
        super().end(request, headers)
        self.service_tier = headers.get("x-amzn-bedrock-service-tier") or self.service_tier
        if "application-inference-profile" not in (request.model or ""):
            self.model = None  # the id in the URL has the region, which sets the price

    def _fill_in(self, metered: Usage | None) -> None:
        if metered:
            own, self.usage = self.usage, metered
            if own:
                self.count(own)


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
