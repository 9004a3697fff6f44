"""OpenAI Responses and Realtime over one WebSocket, recorded per response."""

import re
from urllib.parse import parse_qsl, urlsplit

from turnmeter.budgets import BudgetExceeded
from turnmeter.recorder.attempts import Attempt
from turnmeter.recorder.context import current_scope, requester, trail
from turnmeter.recorder.dialogs import running_dialog
from turnmeter.recorder.live import recorder, writer
from turnmeter.recorder.process import new_id
from turnmeter.recorder.prompts import prompt_of
from turnmeter.recorder.scopes import Caller
from turnmeter.recorder.speech import Speech
from turnmeter.wire.framing import UNREADABLE
from turnmeter.wire.openai_socket import Session, read_envelope
from turnmeter.wire.request import Request

_UNREAD_PATHS = re.compile(
    r"BidiGenerateContent|/interactions\b|/convai/conversation|/live/sessions|/realtime/translations"
)
_SWITCHED_PROTOCOLS = 101
_MAX_OPEN_RESPONSES = 256


class _Open:
    response_id: str | None = None

    def __init__(self, attempt: Attempt, lane: str | None) -> None:
        self.attempt = attempt
        self.lane = lane


class Socket:
    def __init__(self, host: str | None, session: Session, speech: Speech | None) -> None:
        self._host = host
        self._session = session
        self._speech = speech
        self._requester = object()  # each input on it is told by the conversation alone
        self._open: list[_Open] = []

    def sending(self, message: object) -> _Open | None:
        """The response that it asks for, if any, to be `sent` once its budgets allow. Raises `BudgetExceeded`."""
        if isinstance(message, str | bytes):
            try:
                data = message.encode() if isinstance(message, str) else message
                envelope = read_envelope(data)
                if self._speech:
                    self._speech.sent(envelope.type)
                if request := self._session.read_sent(envelope, data):
                    return _Open(self._begin(request), envelope.stream_id)
            except BudgetExceeded:
                raise
            except UNREADABLE:
                pass
            except Exception as error:
                writer.internal_error(error)
        return None

    def set_unread_since(self, moment: float) -> None:
        for opened in self._open:
            if reservation := opened.attempt.reservation:
                reservation.unread_since = moment

    def received(self, message: object) -> None:
        if isinstance(message, str | bytes):
            try:
                self._receive(message.encode() if isinstance(message, str) else message)
            except UNREADABLE:
                pass
            except Exception as error:
                writer.internal_error(error)

    def closed(self, error: BaseException | None = None) -> None:
        while self._open:
            self._end(self._open[-1], error)

    def _end(self, opened: _Open, error: BaseException | None = None) -> None:
        self._open.remove(opened)
        opened.attempt.fail(error) if error else opened.attempt.cancel()  # which leaves a finished one as it is
        if self._speech:
            self._speech.ended(opened.attempt)

    def _begin(self, request: Request) -> Attempt:
        if len(self._open) >= _MAX_OPEN_RESPONSES:
            self._end(self._open[0])
        caller = Caller(self._speech.place(request) if self._speech else current_scope(), requester=self._requester)
        return recorder.begin_read(request, prompt_of(request.parts), self._host, {}, caller)

    def sent(self, opened: _Open) -> _Open:
        attempt = opened.attempt
        if self._speech:
            self._speech.began(attempt)
        if current_scope() is None:
            trail.set((attempt.turn, requester.get(), attempt.step, None))
        self._open.append(opened)
        attempt.respond(_SWITCHED_PROTOCOLS, {}, None)
        return opened

    def _receive(self, data: bytes) -> None:
        envelope = read_envelope(data)
        self._session.read_received(envelope)
        if envelope.type == "conversation.item.input_audio_transcription.completed":
            request = self._session.transcription_request()
            caller = Caller(self._speech.scope() if self._speech else current_scope())
            heard = recorder.begin_read(request, prompt_of([]), self._host, {}, caller)
            heard.respond(_SWITCHED_PROTOCOLS, {}, None)
            heard.feed(data)
            heard.end()
        response_id = envelope.response_id or (envelope.response.id if envelope.response else None)
        in_lane = [each for each in self._open if each.lane == envelope.stream_id]
        unanswered = next((each for each in in_lane if each.response_id is None), None)
        target: _Open | None
        if envelope.type == "response.created":
            target = unanswered or self.sent(_Open(self._begin(self._session.unasked_request()), envelope.stream_id))
            target.response_id = response_id
        elif response_id:
            target = next((each for each in in_lane if each.response_id == response_id), unanswered)
        elif self._session.realtime:  # its errors concern a client event, and leave a running response alone
            target = unanswered if envelope.type == "error" else None
        else:
            target = next(iter(in_lane), None)
        if self._speech:
            self._speech.received(envelope.type, data, target.attempt if target else None)
        if target:
            target.attempt.feed(b"data:%b\n\n" % data.replace(b"\n", b" ").replace(b"\r", b" "))
            if target.attempt.finished:
                self._end(target)


def open_socket(host: str | None, target: str) -> Socket | None:
    """`target` is the handshake's path and query. None for a socket that we do not read."""
    url = urlsplit(target)
    if url.path.endswith(("/responses", "/realtime")):
        query = dict(parse_qsl(url.query))
        model = query.get("model") or query.get("deployment")
        realtime = url.path.endswith("/realtime")
        speech = Speech(running_dialog.get()) if realtime and query.get("intent") != "transcription" else None
        return Socket(host, Session(realtime, model, new_id()), speech)
    if _UNREAD_PATHS.search(url.path):
        writer.not_observed("websocket", "A model's WebSocket, other than Responses and Realtime,")
    return None
