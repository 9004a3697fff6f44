"""Models that hold no conversation: images, speech, transcription and reranking."""

import re
from collections.abc import Mapping
from typing import Any

from msgspec import Raw, Struct
from msgspec.json import Decoder

from turnmeter.events.calls import Usage
from turnmeter.wire import lenient
from turnmeter.wire.cohere import Meter
from turnmeter.wire.counts import Amount
from turnmeter.wire.openai_usage import OpenAIUsage
from turnmeter.wire.reply import Reply
from turnmeter.wire.request import ABSENT, USER, Part, Request, as_text, media

_form_model = re.compile(rb'name="model(?:_id)?"\r\n(?:[^\r]+\r\n)*\r\n([^\r]{1,256})').search


class _Request(Struct, gc=False):
    model: str | None = None
    model_id: str | None = None  # ElevenLabs
    input: str | None = None
    text: str | None = None
    prompt: Raw = ABSENT
    instances: Raw = ABSENT  # Imagen
    query: Raw = ABSENT
    queries: Raw = ABSENT  # Bedrock
    documents: Raw = ABSENT
    stream: bool | None = None
    stream_format: str | None = None


_decode_request = Decoder(_Request).decode


def read_request(body: bytes, api: str) -> Request | None:
    """`body` may be a form with a file, or JSON with only that form's model."""
    if body.startswith(b"--"):
        found = _form_model(body)
        return Request(api, found[1].decode() if found else None, [media(b"", 1)])
    sent = _decode_request(body)
    spoken = sent.input or sent.text
    if text := spoken or as_text(sent.prompt or sent.instances or sent.query or sent.queries) + as_text(sent.documents):
        request = Request(api, sent.model or sent.model_id, [Part(USER, text, 1)])
    elif sent.model or sent.model_id:
        request = Request(api, sent.model or sent.model_id, [media(b"", 1)])
    else:
        return None
    request.stream = bool(sent.stream) or sent.stream_format == "sse"
    request.characters = len(spoken) if spoken and api == "speech" else None
    return request


class _Result(Struct, gc=False):
    """A whole reply, or an event of a stream. What was made is skipped."""

    type: str = ""
    model: str | None = None
    usage: OpenAIUsage | None = None
    svg_usage: OpenAIUsage | None = None
    meta: Meter | None = None
    duration: Amount = None
    data: Raw = ABSENT
    text: Raw = ABSENT
    results: Raw = ABSENT
    predictions: Raw = ABSENT
    images: Raw = ABSENT
    error: Any = None


_decode_result = lenient.decoder(_Result)


class TaskReply(Reply):
    """Sources: images_response.py and audio/transcription.py in openai/types, and cohere/types/api_meta.py."""

    may_be_opaque = True

    def read(self, document: bytes) -> None:
        result = _decode_result(document)
        if result.error:
            return self.fail(result.error)
        self.model = result.model or self.model
        self.complete = self.complete or not result.type or result.type.endswith((".done", ".completed"))
        if result.type or result.data or result.text or result.results or result.predictions or result.images:
            self.has_output = True
        usage = result.usage
        if usage and (seconds := usage.seconds or usage.prompt_audio_seconds):
            self.usage = Usage(audio_seconds=seconds)
        elif usage:
            usage.report(self)
            if self.usage and self.usage.input_tokens is None:
                self.usage.input_tokens = usage.total_tokens
        elif result.meta:
            self.usage = result.meta.usage()
        elif result.duration:
            self.usage = Usage(audio_seconds=result.duration)
        if result.svg_usage:
            self.unpriced_item = "svg_conversion"
        return None

    def end(self, request: Request, headers: Mapping[str, str]) -> None:
        usage = self.usage
        if usage is None or usage.input_tokens is None:
            if request.characters and self.has_output:
                self.usage = Usage(characters=request.characters)
        elif request.api == "images":
            usage.output_image_tokens = usage.output_image_tokens or usage.output_tokens
        elif request.api == "speech":
            usage.output_audio_tokens = usage.output_tokens
        elif request.api == "rerank":
            usage.output_tokens = usage.output_tokens or 0
