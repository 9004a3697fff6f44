"""Ollama's own chat and generate endpoints."""

from typing import Any

from msgspec import Raw, Struct
from msgspec.json import Decoder

from turnmeter.events.calls import Usage
from turnmeter.wire import lenient
from turnmeter.wire.counts import Count
from turnmeter.wire.openai_chat import Answer, ChatReply, Message, read_messages
from turnmeter.wire.request import ABSENT, Request


class _Options(Struct, gc=False):
    num_predict: int | None = None


class _Request(Struct, gc=False):
    model: str | None = None
    messages: list[Message] | None = None
    system: str | None = None
    prompt: str | None = None
    images: list[Raw] | None = None
    tools: Raw = ABSENT
    stream: bool | None = None
    options: _Options | None = None


_decode_request = Decoder(_Request, strict=False).decode


def read_request(body: bytes) -> Request | None:
    sent = _decode_request(body)
    if not sent.model or not (sent.messages or sent.prompt):  # with neither, it only loads the model
        return None
    messages = sent.messages or [Message("system", sent.system), Message("user", sent.prompt, images=sent.images)]
    cap = sent.options.num_predict if sent.options else None
    return Request("ollama", sent.model, read_messages(messages), sent.tools, None, sent.stream is not False, cap)


class _Chunk(Struct, gc=False):
    model: str | None = None
    message: Answer | None = None
    response: str | None = None
    thinking: str | None = None
    done: bool = False
    done_reason: str | None = None
    prompt_eval_count: Count = None
    eval_count: Count = None
    error: Any = None


_decode_chunk = lenient.decoder(_Chunk)


class OllamaReply(ChatReply):
    streams_lines = True

    def read(self, document: bytes) -> None:
        chunk = _decode_chunk(document)
        self.model = chunk.model or self.model
        self.add_answer(chunk.message or Answer(content=chunk.response, thinking=chunk.thinking))
        if chunk.error:
            self.fail(chunk.error)
        elif chunk.done or chunk.done_reason:
            self.stop(chunk.done_reason)
            self.usage = Usage(input_tokens=chunk.prompt_eval_count, output_tokens=chunk.eval_count)
            self.complete = self.ended = True
