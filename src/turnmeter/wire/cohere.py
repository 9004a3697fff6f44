"""Cohere's own chat API, in both versions. The shapes are those of cohere/types in its SDK."""

from typing import Any

from msgspec import Raw, Struct
from msgspec.json import Decoder

from turnmeter.events.calls import Usage
from turnmeter.wire import lenient, openai_chat
from turnmeter.wire.counts import Count
from turnmeter.wire.openai_chat import ToolCall
from turnmeter.wire.reply import Reply
from turnmeter.wire.request import ABSENT, REPLY, SYSTEM, USER, Block, Part, Request, as_text


class _Said(Struct, gc=False):
    role: str | None = None
    message: str | None = None


class _FirstVersion(Struct, gc=False):
    model: str | None = None
    message: str | None = None
    preamble: str | None = None
    chat_history: list[_Said] = []
    tools: Raw = ABSENT
    stream: bool | None = None
    max_tokens: int | None = None


_ROLES: dict[str | None, int] = {"SYSTEM": SYSTEM, "CHATBOT": REPLY}
_decode_first_version = Decoder(_FirstVersion).decode


def read_request(body: bytes) -> Request | None:
    if request := openai_chat.read_request(body):
        request.api = "cohere"
        return request
    sent = _decode_first_version(body)
    if sent.message is None:
        return None
    said = [_Said("SYSTEM", sent.preamble), *sent.chat_history, _Said("USER", sent.message)]
    parts = [Part(_ROLES.get(each.role, USER), each.message, n) for n, each in enumerate(said) if each.message]
    return Request("cohere", sent.model, parts, sent.tools, None, bool(sent.stream), sent.max_tokens)


class _Units(Struct, gc=False):
    input_tokens: Count = None
    output_tokens: Count = None
    image_tokens: Count = None
    search_units: Count = None


class Meter(Struct, gc=False):
    """Cohere adds tokens of its own to a prompt, and does not bill them."""

    billed_units: _Units | None = None

    def usage(self) -> Usage | None:
        if (units := self.billed_units) is None:
            return None
        images = units.image_tokens or None
        return Usage(
            input_tokens=(units.input_tokens or 0) + images if images else units.input_tokens,
            output_tokens=units.output_tokens,
            input_image_tokens=images,
            search_units=units.search_units or None,
        )


class _Message(Struct, gc=False):
    content: list[Block] | Block | None = None
    tool_calls: list[ToolCall] | ToolCall | None = None
    tool_plan: str | None = None


class _FirstVersionCall(Struct, gc=False):
    name: str | None = None
    parameters: Raw = ABSENT


class _Event(Struct, gc=False):
    """A whole reply, or an event of a stream."""

    id: Any = None
    delta: "_Event | None" = None
    response: "_Event | None" = None
    message: _Message | None = None
    text: str | None = None
    tool_calls: list[_FirstVersionCall] | None = None
    finish_reason: str | None = None
    usage: Meter | None = None
    meta: Meter | None = None


_decode_event = lenient.decoder(_Event)


class CohereReply(Reply):
    streams_lines = True

    def read(self, document: bytes) -> None:
        if document == b"[DONE]":
            return
        outer = _decode_event(document)
        event, self.response_id = outer.delta or outer, self.response_id or outer.id
        self.add_text(event.text)
        if event.message:
            self._add_message(event.message)
        for call in event.tool_calls or ():
            self.add_tool_call(call.name, None)
            self.add_arguments(as_text(call.parameters))
        self.stop(event.finish_reason)
        if meter := event.usage or (event.response or event).meta:
            self.usage = meter.usage()

    def _add_message(self, message: _Message) -> None:
        for block in [message.content] if isinstance(message.content, Block) else message.content or ():
            self.add_text(block.text)
        self.add_output(len(message.tool_plan or ""))
        for call in [message.tool_calls] if isinstance(message.tool_calls, ToolCall) else message.tool_calls or ():
            if call.function:
                self.add_arguments(call.function.text())
                if call.function.name:
                    self.add_tool_call(call.function.name, call.id)
