"""The messages of OpenAI's Responses and Realtime WebSockets. Realtime builds a request out of several."""

from msgspec import Raw, Struct
from msgspec.json import Decoder

from turnmeter.wire import lenient, openai_responses
from turnmeter.wire.request import ABSENT, SYSTEM, Part, Request

_MAX_PENDING_PARTS = 1024


class _Audio(Struct, gc=False):
    """The path to the model that transcribes the input: audio.input.transcription.model"""

    input: "_Audio | None" = None
    transcription: "_Audio | None" = None
    model: str | None = None

    def transcriber(self) -> str | None:
        inner = self.input or self.transcription
        return inner.transcriber() if inner else self.model


class _Settings(Struct, gc=False):
    """Those of a session, or of one response."""

    id: str | None = None
    model: str | None = None
    instructions: str | None = None
    tools: Raw = ABSENT
    audio: _Audio | None = None
    input_audio_transcription: _Audio | None = None  # in the beta


class Envelope(Struct, gc=False):
    type: str = ""
    stream_id: str | None = None
    response_id: str | None = None
    response: _Settings | None = None
    session: _Settings | None = None
    item: Raw = ABSENT


read_envelope = lenient.decoder(Envelope)
_read_item = Decoder(openai_responses.Item).decode


class Session:
    def __init__(self, realtime: bool, model: str | None, conversation: str) -> None:
        self.realtime = realtime
        self._conversation = conversation
        self._settings = _Settings(model=model)
        self._pending: list[Part] = []
        self._transcriber: str | None = None

    def read_sent(self, envelope: Envelope, message: bytes) -> Request | None:
        """The request, if this message asks for a response."""
        if envelope.type == "response.create":
            request = self._request(envelope.response) if self.realtime else openai_responses.read_request(message)
            if request:
                request.stream = True
            return request
        if envelope.type == "conversation.item.create" and len(self._pending) < _MAX_PENDING_PARTS:
            openai_responses.add_item(self._pending, _read_item(envelope.item), len(self._pending) + 1)
        self.read_received(envelope)
        return None

    def read_received(self, envelope: Envelope) -> None:
        if envelope.session:
            self._settings = _overlay(self._settings, envelope.session)
            if audio := envelope.session.audio or envelope.session.input_audio_transcription:
                self._transcriber = audio.transcriber() or self._transcriber

    def transcription_request(self) -> Request:
        """The input is transcribed by another model, and billed apart: openai/types/realtime, `usage` of its event."""
        return Request("transcription", self._transcriber, unasked=True, aside=True)

    def unasked_request(self) -> Request:
        """For a response that the provider began, as when it hears the user stop speaking."""
        request = self._request(None)
        request.stream = request.unasked = True
        return request

    def _request(self, overrides: _Settings | None) -> Request:
        settings = _overlay(self._settings, overrides or _Settings())
        parts = [Part(SYSTEM, settings.instructions)] if settings.instructions else []
        parts, self._pending = parts + self._pending, []
        api = "openai-realtime" if self.realtime else "openai-responses"
        return Request(
            api, settings.model, parts, settings.tools, follows=self._conversation, conversation=self._conversation
        )


def _overlay(old: _Settings, new: _Settings) -> _Settings:
    return _Settings(None, new.model or old.model, new.instructions or old.instructions, new.tools or old.tools)
