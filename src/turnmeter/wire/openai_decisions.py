"""Decisions, at OpenAI and Gemini: questions about an input, which no later call could continue."""

from typing import Any

from msgspec import Raw, Struct
from msgspec.json import Decoder

from turnmeter.wire import lenient
from turnmeter.wire.gemini_usage import InteractionUsage
from turnmeter.wire.openai_usage import OpenAIUsage
from turnmeter.wire.reply import Reply
from turnmeter.wire.request import ABSENT, SYSTEM, USER, Part, Request, as_text


class _Request(Struct, gc=False):
    model: str | None = None
    input: Raw = ABSENT
    questions: Raw = ABSENT


_decode_request = Decoder(_Request).decode


def read_request(body: bytes) -> Request | None:
    sent = _decode_request(body)
    if not (sent.model and sent.questions):
        return None
    parts = [Part(SYSTEM, as_text(sent.questions)), Part(USER, as_text(sent.input), 1)]
    return Request("openai-decisions", sent.model, parts)


class _GeminiDecision(Struct, gc=False):
    usage: InteractionUsage | None = None


class _Decision(Struct, gc=False):
    model: str | None = None
    answers: Raw = ABSENT
    usage: OpenAIUsage | None = None
    error: Any = None


_decode_reply = lenient.decoder(_Decision)
_decode_gemini = lenient.decoder(_GeminiDecision)


class DecisionReply(Reply):
    def read(self, document: bytes) -> None:
        reply = _decode_reply(document)
        self.model, self.complete = reply.model, bool(reply.answers)
        self.add_output(len(reply.answers))
        if reply.error:
            self.fail(reply.error)
        gemini = _decode_gemini(document).usage
        if gemini and gemini.total_input_tokens is not None:
            gemini.total_output_tokens = gemini.total_output_tokens or 0
            gemini.report(self)
        elif reply.usage:
            reply.usage.report(self)
