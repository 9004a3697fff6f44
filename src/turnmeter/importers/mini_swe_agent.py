"""mini-swe-agent: a `*.traj.json` for each task, with its messages and the provider's whole responses."""

import re
from pathlib import Path

from msgspec import Raw, Struct

from turnmeter.importers.formats import Format, Log, read_document, seconds
from turnmeter.importers.playback import Conversation, Playback
from turnmeter.importers.threads import Thread
from turnmeter.recorder import signs
from turnmeter.wire import lenient
from turnmeter.wire.framing import UNREADABLE
from turnmeter.wire.openai_chat import ChatReply, Message, read_messages
from turnmeter.wire.openai_responses import Item, ResponsesReply, add_item
from turnmeter.wire.reply import Reply
from turnmeter.wire.request import ABSENT, REPLY, TOOL_CALL, TOOL_RESULT, USER, Part

_is_log = re.compile(rb'"(?:model_stats|mini_version|trajectory_format|exit_status)"\s*:').search
_find_commands = re.compile(r"```(?:bash|mswea_bash_command)\s*\n.*?\n```|<mswea_bash_command>.*?</mswea", re.S).findall
_TOOL = "bash"
_LONGEST_CALL_SECONDS = 3600
_UNIQUE_ID_CHARS = 16  # some servers number their responses from 1


class _Extra(Struct, gc=False):
    response: Raw = ABSENT
    timestamp: float | None = None
    interrupt_type: str | None = None
    returncode: int | None = None


class _Envelope(Struct, gc=False):
    """What a message, or a response, says besides its content."""

    role: str | None = None
    type: str | None = None
    object: str | None = None
    created: float | None = None
    created_at: float | None = None
    extra: _Extra | None = None


class _Output(Struct, gc=False):
    output: list[Item] = []


class _Model(Struct, gc=False):
    model_name: str | None = None


class _Config(Struct, gc=False):
    model: _Model | None = None


class _Info(Struct, gc=False):
    config: _Config | None = None


class _Trajectory(Struct, gc=False):
    info: _Info | None = None
    messages: list[Raw] = []


_decode_trajectory, _decode_envelope = lenient.decoder(_Trajectory), lenient.decoder(_Envelope)
_decode_message, _decode_item, _decode_output = (
    lenient.decoder(Message),
    lenient.decoder(Item),
    lenient.decoder(_Output),
)


def _identify(path: Path, head: bytes) -> Log | None:
    return Log(path, str(path)) if path.suffix == ".json" and _is_log(head) else None


def _play(logs: list[Log], playback: Playback) -> None:
    for log in logs:
        playback.name_project(log.path.absolute().parent.name)
        for trajectory in read_document(log.path, _decode_trajectory, playback):
            config = trajectory.info and trajectory.info.config
            model = config.model.model_name if config and config.model else None
            task = _Task(playback, model, log.path.stat().st_mtime)
            for message in trajectory.messages:
                try:
                    task.read(bytes(message))
                except UNREADABLE:
                    playback.damaged += 1
            task.close()


class _Task(Thread):
    def __init__(self, playback: Playback, model: str | None, saved_at: float) -> None:
        super().__init__(Conversation(playback, "openai-chat"), "")
        self.conversation.hides_opening = False
        self._model, self._saved_at = model, saved_at
        self._calls = 0
        self._rejects = False

    def read(self, document: bytes) -> None:
        message = _decode_envelope(document)
        extra = message.extra or _Extra()
        extra.timestamp = seconds(extra.timestamp)
        if message.role == "exit":
            return
        if message.object == "response":
            self._read_reply(document, _items(*_decode_output(document).output), extra)
            return
        parts = _items(_decode_item(document)) if message.type else read_messages([_decode_message(document)])
        if message.role == "assistant":
            self._read_reply(bytes(extra.response), parts, extra)
        else:
            if extra.response:  # a malformed reply is left out of the history, and kept with the complaint
                self._read_reply(bytes(extra.response), [], extra)
            self._read_input(parts, extra)

    def _read_reply(self, response: bytes, parts: list[Part], extra: _Extra) -> None:
        reply, told = Reply(), _Envelope()
        if response.startswith(b"{"):
            told = _decode_envelope(response)
            reply = ResponsesReply() if told.object == "response" else ChatReply()
            reply.read(response)
        reply.model, created = reply.model or self._model, seconds(told.created or told.created_at)
        # Nothing names a task, and its text must not.
        sizes = [len(part.text) for part in (*self._heard, *parts)]
        self.session = self.session or f"{reply.response_id} {created} {extra.timestamp} {sizes}"
        if len(str(reply.response_id)) < _UNIQUE_ID_CHARS:
            reply.response_id = None
        # A response's own time is in whole seconds, so two may have the same one.
        after = (self._ready_at or 0) + 0.001 if self.latest else 0
        at = max(extra.timestamp or created or after or self._saved_at, after)
        logged = self.begin(f"{self.session} {self._calls}", at, reply)
        self.say(_with_command(parts), at)
        if not extra.timestamp:
            logged.started, logged.ended = at, None
        elif not self._calls:  # whose start only the provider's clock tells, if that is to be believed
            is_timed = created and 0 <= at - created < _LONGEST_CALL_SECONDS
            logged.started, logged.ended = (created or at, at) if is_timed else (at, None)
        logged.rejects, self._rejects, self._calls = self._rejects, False, self._calls + 1

    def _read_input(self, parts: list[Part], extra: _Extra) -> None:
        """Where commands are written in the reply's text, their output is the user's next message."""
        if self.latest and parts and parts[0].kind == USER and not self._heard:
            is_output = extra.returncode is not None or signs.is_output(parts[0].text)
            if not extra.interrupt_type and (is_output or self.latest.runs):
                parts[0].kind, parts[0].tool = TOOL_RESULT, _TOOL
            else:
                self._rejects = extra.interrupt_type in (None, "FormatError")
        if extra.interrupt_type == "UserNewTask":
            self.open_turn(f"{self.session} {self._calls}")
        self.hear(parts, extra.timestamp)


def _items(*items: Item) -> list[Part]:
    parts: list[Part] = []
    for item in items:
        add_item(parts, item, 1)
    return parts


def _with_command(parts: list[Part]) -> list[Part]:
    """A reply's text holds a call if it holds exactly one command."""
    text = "".join(part.text for part in parts)
    if any(part.kind != REPLY for part in parts) or len(commands := _find_commands(text)) != 1:
        return parts
    return [Part(REPLY, text.replace(commands[0], "", 1), 1), Part(TOOL_CALL, commands[0], 1, None, _TOOL)]


FORMAT = Format("mini-swe-agent", _identify, _play)
