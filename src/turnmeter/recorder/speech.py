"""The speech on a Realtime socket: where each input ends, and the wait for the audio that answers it."""

import time
from collections.abc import Callable

from msgspec import Struct

from turnmeter.recorder.attempts import Attempt
from turnmeter.recorder.context import current_scope
from turnmeter.recorder.dialogs import Dialog
from turnmeter.recorder.live import recorder
from turnmeter.recorder.scopes import Scope
from turnmeter.recorder.waits import Span, Wait
from turnmeter.wire import openai_speech
from turnmeter.wire.request import TOOL_RESULT, USER, Part, Request


class _Response(Struct):
    wait: Wait
    model: Span
    release: Callable[[], None] | None


class Speech:
    """Under a framework, the wait is that of its exchange, so that it is recorded once whoever sees the audio first."""

    def __init__(self, dialog: Dialog | None) -> None:
        self._dialog = dialog
        self._wait = Wait()
        self._silence_seconds: float | None = None
        self._is_new_input = False  # the caller has spoken since the last response began
        self._detected: float | None = None  # when the server said so
        self._responses: dict[Attempt, _Response] = {}
        self._tools: Span | None = None
        if dialog:
            dialog.over_socket = True

    def sent(self, kind: str) -> None:
        if kind == openai_speech.COMMIT and self._detected is None:
            self._committed()

    def received(self, kind: str, event: bytes, attempt: Attempt | None) -> None:
        if kind in openai_speech.AUDIO and attempt and attempt.turn:
            self._responses[attempt].wait.end(time.monotonic(), attempt.turn, attempt.call.agent)
        elif kind in openai_speech.SETTINGS:
            self._silence_seconds = openai_speech.silence_seconds(event)
        elif kind == openai_speech.SPEECH_STARTED:
            self._wait.speech_ended = self._detected = None
        elif kind == openai_speech.SPEECH_STOPPED:
            self._stopped()

    def scope(self) -> Scope | None:
        return self._dialog.current().scope(self._dialog.agent) if self._dialog else current_scope()

    def place(self, request: Request) -> Scope | None:
        """The scope of a response. Speech is new input, whatever became of the last response or its tools."""
        if self._is_new_input and request.parts and request.parts[-1].kind == TOOL_RESULT:
            request.parts.append(Part(USER, ""))  # the speech, which the server holds
        if self._dialog:
            self._dialog.current().ask()
        return self.scope() or (Scope(recorder.turns.open("inferred"), None, None) if self._is_new_input else None)

    def began(self, attempt: Attempt) -> None:
        now, release = time.monotonic(), None
        if self._dialog:
            self._wait, release = self._dialog.current().wait, self._dialog.current().hold()
        elif attempt.call.cause == "first" and not self._is_new_input:  # typed, or said unprompted
            self._wait = Wait()
        if self._tools:
            self._tools.end, self._tools = now, None
        # A response that nobody asked for was the provider's to begin as soon as it had heard the speech end.
        start = self._detected if attempt.request.unasked and self._detected else now
        self._responses[attempt] = _Response(self._wait, self._wait.add("model", start), release)
        self._is_new_input, self._detected = False, None

    def ended(self, attempt: Attempt) -> None:
        response = self._responses.pop(attempt)
        response.model.end = time.monotonic()
        if response.release:  # a framework times its own tools
            response.release()
        elif attempt.call.tool_calls:
            self._tools = response.wait.add("tools", response.model.end)

    def _stopped(self) -> None:
        self._wait = self._dialog.begin().wait if self._dialog else Wait()
        self._is_new_input, self._detected = True, time.monotonic()
        spoke = self._detected - (self._silence_seconds or 0)
        self._wait.start(spoke, from_detection=self._silence_seconds is None)
        if self._silence_seconds is not None:
            self._wait.add("end_of_turn", spoke, self._detected)

    def _committed(self) -> None:
        """The program has found the end of speech, and only a framework tells how long that took."""
        self._is_new_input = True
        if self._dialog:
            (exchange := self._dialog.unanswered()).end_speech()
            self._wait = exchange.wait
        else:
            self._wait = Wait(time.monotonic(), from_detection=True)
