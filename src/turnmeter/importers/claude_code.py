"""Claude Code: `projects/PROJECT/SESSION.jsonl`, with a line for each block of each message.

A sub-agent has a file of its own. Its lines may also, or only, be in its session's file: inside `progress` lines or,
before version 2, marked as a side chain.
"""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path

from msgspec import Raw, Struct
from msgspec.json import encode

from turnmeter.importers.formats import Format, Log, read_lines, seconds
from turnmeter.importers.playback import Conversation, Playback
from turnmeter.importers.threads import Thread
from turnmeter.wire import lenient
from turnmeter.wire.anthropic import AnthropicReply
from turnmeter.wire.framing import UNREADABLE
from turnmeter.wire.request import ABSENT, REPLY, TOOL_CALL, TOOL_RESULT, USER, Content, Part, add_content

_is_log = re.compile(
    rb'"parentUuid"\s*:|"leafUuid"\s*:|"type"\s*:\s*"(?:file-history-snapshot|queue-operation)"'
    rb'|(?m:^(?=.*"sessionId")(?=.*"usage").*"assistant")'
).search
_find_session = re.compile(rb'"sessionId"\s*:\s*"([^"]+)"').search
_find_purpose = re.compile(r"a([a-z_]+)-[0-9a-f]+").fullmatch  # of a call that branches off, such as acompact-1f
_AGENT_FILE = "agent-"
_DELEGATING_TOOLS = ("Task", "Agent")
_MALFORMED_CALL = "<tool_use_error>InputValidationError"
_NO_MODEL = "<synthetic>"  # the program wrote the reply itself


class _Message(Struct, gc=False):
    id: str | None = None
    model: str | None = None
    content: Content = None
    stop_reason: str | None = None
    usage: Raw = ABSENT


class _Outcome(Struct, rename="camel", gc=False):
    agent_id: str | None = None


class _Progress(_Outcome, gc=False):
    message: "_Line | str | None" = None


class _Line(Struct, rename="camel", gc=False):
    type: str | None = None
    subtype: str | None = None
    uuid: str | None = None
    parent_uuid: str | None = None
    session_id: str | None = None
    agent_id: str | None = None
    timestamp: datetime | None = None
    cwd: str | None = None
    is_sidechain: bool | None = None
    is_meta: bool | None = None
    is_compact_summary: bool | None = None
    message: _Message | None = None
    data: _Progress | None = None
    tool_use_result: _Outcome | str | list[Raw] | None = None


class _Task(Struct, gc=False):
    prompt: str = ""
    subagent_type: str = "general-purpose"


_decode_line, _decode_task = lenient.decoder(_Line), lenient.decoder(_Task)


def _identify(path: Path, head: bytes) -> Log | None:
    if path.suffix != ".jsonl" or not _is_log(head):
        return None
    session = _find_session(head)
    return Log(path, path.stem, session[1].decode(errors="replace") if session else None)


def _play(logs: list[Log], playback: Playback) -> None:
    family = _Family(playback, {log.name.removeprefix(_AGENT_FILE) for log in logs})
    for log in sorted(logs, key=lambda log: log.name.startswith(_AGENT_FILE)):
        lines = read_lines(log.path, _decode_line, playback)
        if log.name.startswith(_AGENT_FILE):
            family.play(lines, log.parent or log.name, log.name.removeprefix(_AGENT_FILE))
        else:
            family.play(family.own(lines, log.name), log.name, None)
    while family.embedded:
        session, agent_id = next(iter(family.embedded))
        family.play(family.embedded.pop((session, agent_id)), session, agent_id)


class _Family:
    def __init__(self, playback: Playback, with_files: set[str]) -> None:
        self.playback, self._with_files = playback, with_files
        self.embedded: dict[tuple[str, str], list[_Line]] = {}  # by session and sub-agent
        self._tasks: dict[str, tuple[str, str]] = {}  # a sub-agent's type and caller, by its prompt, call and id

    def own(self, lines: Iterable[_Line], session: str) -> Iterator[_Line]:
        """A session's lines, less its sub-agents'. Those that have no file of their own are put by."""
        chains: dict[str | None, str] = {}
        for line in lines:
            if line.type == "progress":
                if not (line.data and line.data.agent_id and isinstance(line.data.message, _Line)):
                    continue
                agent_id, inner = line.data.agent_id, line.data.message
                inner.timestamp = inner.timestamp or line.timestamp
            elif line.is_sidechain:
                agent_id, inner = line.agent_id or chains.get(line.parent_uuid) or line.uuid or "", line
                chains[line.uuid] = agent_id
            else:
                yield line
                continue
            if agent_id not in self._with_files:
                self.embedded.setdefault((line.session_id or session, agent_id), []).append(inner)

    def play(self, lines: Iterable[_Line], session: str, agent_id: str | None) -> None:
        transcript, seen = None, set()
        for line in lines:
            if line.uuid in seen or not (line.type in ("user", "assistant") or line.subtype == "compact_boundary"):
                continue
            if line.uuid:
                seen.add(line.uuid)
            self.playback.name_project(line.cwd)
            try:
                transcript = transcript or self._transcript(line, session, agent_id)
                self._note_tasks(line, transcript.read(line), transcript.conversation.agent)
            except UNREADABLE:
                self.playback.damaged += 1
        if transcript:
            transcript.close()

    def _transcript(self, first: _Line, session: str, agent_id: str | None) -> "_Transcript":
        playback = self.playback
        if agent_id is None:
            return _Transcript(Conversation(playback, "anthropic"), session)
        if purpose := _find_purpose(agent_id):
            summarises = purpose[1] == "compact"
            conversation = Conversation(playback, "anthropic", None if summarises else purpose[1])
            conversation.branches = True
            transcript = _Transcript(conversation, session)
            transcript.summarises = summarises
            return transcript
        prompt = "".join(part.text for part in _parts(USER, first.message))
        agent, caller = self._tasks.get(agent_id) or self._tasks.get(prompt) or ("sub-agent", playback.program)
        return _Transcript(Conversation(playback, "anthropic", agent, caller), session)

    def _note_tasks(self, line: _Line, parts: list[Part], agent: str) -> None:
        outcome = line.tool_use_result
        for part in parts:
            if part.kind == TOOL_CALL and part.tool in _DELEGATING_TOOLS:
                task = _decode_task(part.text.encode())
                self._tasks[task.prompt] = self._tasks[part.call_id or ""] = task.subagent_type, agent
            elif isinstance(outcome, _Outcome) and outcome.agent_id and part.call_id in self._tasks:
                self._tasks[outcome.agent_id] = self._tasks[part.call_id]


class _Transcript(Thread):
    summarises = False
    _message = _Message()  # the last line of a message has its full counts

    def read(self, line: _Line) -> list[Part]:
        at, message = seconds(line.timestamp), line.message
        self.session = line.session_id or self.session
        if line.subtype == "compact_boundary":
            self.compact(at)
        elif not (at and message):
            self.conversation.playback.damaged += 1
        elif line.type == "user":
            return self._read_input(line, _parts(USER, message), at)
        elif message.model != _NO_MODEL:
            name = message.id or line.uuid or f"{self.session} {at}"
            if not (self.latest and self.latest.id == name):
                self.begin(name, at, AnthropicReply(response_id=message.id)).summariser = self.summarises
            self._message = message
            self.say(parts := _parts(REPLY, message), at)
            return parts
        return []

    def _read_input(self, line: _Line, parts: list[Part], at: float) -> list[Part]:
        results = [part for part in parts if part.kind == TOOL_RESULT]
        if line.is_compact_summary:
            self.compact(at)
        elif not (results or line.is_meta):
            self.open_turn(line.uuid or f"{self.session} {at}")
        self.hear(parts, at)
        for part in results:  # a command that fails is no fault of the model's call
            part.failed = part.failed and part.text.startswith(_MALFORMED_CALL)
        return parts

    def close(self) -> None:
        if self.latest:
            last = self._message
            facts = {"model": last.model, "stop_reason": last.stop_reason, "usage": last.usage or None}
            self.latest.reply.read(encode(facts))
        super().close()


def _parts(kind: int, message: _Message | None) -> list[Part]:
    parts: list[Part] = []
    add_content(parts, kind, message.content if message else None, 1)
    return parts


FORMAT = Format("claude-code", _identify, _play)
