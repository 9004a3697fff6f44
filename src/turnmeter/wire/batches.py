"""The results of a batch, as a program downloads them. Each is the reply of an ordinary API, in an envelope.

Sources: anthropic/types/messages/message_batch_individual_response.py, google/genai/batches.py and
https://developers.openai.com/api/docs/guides/batch
"""

from typing import Any

from msgspec import Raw, Struct, field

from turnmeter.wire import lenient
from turnmeter.wire.framing import Damaged
from turnmeter.wire.reply import Reply
from turnmeter.wire.request import ABSENT, Request
from turnmeter.wire.routes import reply_class


class _Envelope(Struct, gc=False):
    id: Any = None
    custom_id: Raw = ABSENT
    result: "_Envelope | None" = None
    message: Raw = ABSENT
    response: Raw = ABSENT
    body: Raw = ABSENT
    error: Raw = ABSENT
    inlinedResponses: "_Envelope | list[_Envelope] | None" = None
    # What tells the API of a reply
    type: str | None = None
    object: str | None = None
    choices: Raw = ABSENT
    usage: Raw = ABSENT
    usageMetadata: Raw = ABSENT

    def api(self) -> str | None:
        if self.usageMetadata:
            return "gemini"
        if not self.usage:
            return None
        if self.type == "message":
            return "anthropic"
        by_object = {"response": "openai-responses", "list": "embeddings"}
        return "openai-chat" if self.choices else by_object.get(self.object or "", "images")


_decode = lenient.decoder(_Envelope)


class JobReply(Reply):
    """A Gemini job, which may hold its results."""

    results: list[Reply] = field(default_factory=list)

    def read(self, document: bytes) -> None:
        self._unwrap(_decode(document), None)

    def _unwrap(self, envelope: _Envelope, result_id: object) -> None:
        inlined = envelope.result or envelope.inlinedResponses
        for each in [inlined] if isinstance(inlined, _Envelope) else inlined or ():
            self._unwrap(each, result_id)
        document = bytes(envelope.message or envelope.response or envelope.body)
        if not document.startswith(b"{"):
            return None
        if (api := (inner := _decode(document)).api()) is None:
            return self._unwrap(inner, envelope.id or result_id)
        reply = reply_class(api, None)()
        reply.read(document)
        reply.end(Request(api), {})
        reply.response_id, reply.service_tier = reply.response_id or str(result_id or ""), "batch"
        if reply.usage and api == "embeddings":
            reply.usage.output_tokens = 0
        return self.results.append(reply)


class FileReply(JobReply):
    """A file with a result on each line. Any other file is left at its first line."""

    always_lines = may_be_opaque = True

    def read(self, document: bytes) -> None:
        line = _decode(document)
        if not (line.result or line.response or line.error):
            raise Damaged
        self._unwrap(line, None)
