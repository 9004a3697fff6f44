"""Every provider's embeddings. Only the bill is read: the vectors are skipped."""

from collections.abc import Mapping
from typing import Any

from msgspec import Raw, Struct
from msgspec.json import Decoder

from turnmeter.events.calls import Usage
from turnmeter.wire.bedrock_invoke import usage_in_headers
from turnmeter.wire.gemini import GeminiUsage
from turnmeter.wire.openai_usage import OpenAIUsage
from turnmeter.wire.reply import Count, Reply, total
from turnmeter.wire.request import ABSENT, USER, Part, Request, as_text


class _Request(Struct, gc=False):
    model: str | None = None
    input: Raw = ABSENT
    prompt: Raw = ABSENT
    texts: Raw = ABSENT
    content: Raw = ABSENT
    requests: Raw = ABSENT
    instances: Raw = ABSENT


_decode_request = Decoder(_Request).decode


def read_request(body: bytes) -> Request | None:
    sent = _decode_request(body)
    texts = sent.input or sent.prompt or sent.texts or sent.content or sent.requests or sent.instances
    return Request("embeddings", sent.model, [Part(USER, as_text(texts))]) if texts else None


class _Nested(Struct, gc=False):
    """The paths to the count at Vertex (embeddings.statistics) and at Cohere (meta.billed_units)."""

    embeddings: "_Nested | None" = None
    statistics: "_Nested | None" = None
    billed_units: "_Nested | None" = None
    token_count: Count = None
    input_tokens: Count = None

    def count(self) -> int | None:
        inner = self.embeddings or self.statistics or self.billed_units
        return inner.count() if inner else total(self.token_count, self.input_tokens)


class _Response(Struct, gc=False):
    model: str | None = None
    usage: OpenAIUsage | None = None
    usageMetadata: GeminiUsage | None = None
    predictions: list[_Nested] = []
    meta: _Nested | None = None
    inputTextTokenCount: Count = None
    prompt_eval_count: Count = None
    error: Any = None


_decode_reply = Decoder(_Response, strict=False).decode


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
            self._bill(reply.usageMetadata.prompt_token_count)
        else:
            nested = (each.count() for each in [*reply.predictions, reply.meta] if each)
            self._bill(total(reply.inputTextTokenCount, reply.prompt_eval_count, *nested))

    def read_headers(self, headers: Mapping[str, str]) -> None:
        if metered := usage_in_headers(headers):
            self._bill(metered.input_tokens)

    def _bill(self, tokens: int | None) -> None:
        self.usage = None if tokens is None else Usage(input_tokens=tokens)
