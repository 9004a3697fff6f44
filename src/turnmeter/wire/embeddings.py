"""Every provider's embeddings. Only the bill is read: the vectors are skipped."""

from collections.abc import Mapping
from typing import Any

from msgspec import Raw, Struct
from msgspec.json import Decoder
from msgspec.structs import replace

from turnmeter.events.calls import Usage
from turnmeter.prices.rates import LOCAL
from turnmeter.wire import lenient
from turnmeter.wire.bedrock_invoke import usage_in_headers
from turnmeter.wire.cohere import Meter
from turnmeter.wire.counts import Count, total
from turnmeter.wire.gemini_usage import GeminiUsage
from turnmeter.wire.openai_usage import OpenAIUsage
from turnmeter.wire.reply import Reply
from turnmeter.wire.request import ABSENT, USER, Part, Request, as_text


class _Request(Struct, gc=False):
    model: str | None = None
    input: Raw = ABSENT
    prompt: Raw = ABSENT
    texts: Raw = ABSENT
    content: Raw = ABSENT
    requests: Raw = ABSENT
    instances: Raw = ABSENT
    inputs: Raw = ABSENT
    images: Raw = ABSENT


_decode_request = Decoder(_Request).decode


def read_request(body: bytes) -> Request | None:
    sent = _decode_request(body)
    texts = sent.input or sent.prompt or sent.texts or sent.content or sent.requests or sent.instances
    texts = texts or sent.inputs or sent.images
    return Request("embeddings", sent.model, [Part(USER, as_text(texts))]) if texts else None


class _Nested(Struct, gc=False):
    """The path to the count at Vertex: embeddings.statistics.token_count"""

    embeddings: "_Nested | None" = None
    statistics: "_Nested | None" = None
    token_count: Count = None

    def count(self) -> int | None:
        inner = self.embeddings or self.statistics
        return inner.count() if inner else self.token_count


class _Response(Struct, gc=False):
    model: str | None = None
    usage: OpenAIUsage | None = None
    usageMetadata: GeminiUsage | None = None
    predictions: list[_Nested] = []
    meta: Meter | None = None
    inputTextTokenCount: Count = None
    prompt_eval_count: Count = None
    total_duration: Raw = ABSENT
    embedding: Raw = ABSENT
    embeddings: Raw = ABSENT
    error: Any = None


_decode_reply = lenient.decoder(_Response)


class EmbeddingsReply(Reply):
    def read(self, document: bytes) -> None:
        reply = _decode_reply(document)
        self.model, self.complete = reply.model, True
        if reply.error:
            self.fail(reply.error)
        elif reply.usage:
            reply.usage.report(self)
            self._bill(reply.usage.total_tokens if reply.usage.prompt_tokens is None else reply.usage.prompt_tokens)
        elif reply.usageMetadata:
            reply.usageMetadata.report(self)
            self._bill(reply.usageMetadata.prompt_token_count)
        elif reply.meta:
            self.usage = reply.meta.usage()
        else:
            nested = (each.count() for each in reply.predictions)
            self._bill(total(reply.inputTextTokenCount, reply.prompt_eval_count, *nested))
        self.has_output = bool(reply.embedding or reply.embeddings or b'"embedding"' in document[:256])
        if reply.total_duration and reply.prompt_eval_count:  # Ollama
            self.service_tier = LOCAL

    def end(self, request: Request, headers: Mapping[str, str]) -> None:
        if metered := usage_in_headers(headers):
            self._bill(metered.input_tokens)

    def _bill(self, tokens: int | None) -> None:
        self.usage = None if tokens is None else replace(self.usage or Usage(), input_tokens=tokens, output_tokens=None)
