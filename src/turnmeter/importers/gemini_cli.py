"""Gemini CLI: `tmp/PROJECT/chats/session-*.json`, or `.jsonl` with a line for each version of each message.

A sub-agent has a file of its own, in a folder named for its session.
"""

import re
from datetime import datetime
from pathlib import Path

from msgspec import Raw, Struct, field

from turnmeter.importers.formats import Format, Log, read_document, read_lines, seconds
from turnmeter.importers.playback import Conversation, Playback
from turnmeter.importers.threads import Thread
from turnmeter.wire import lenient
from turnmeter.wire.counts import Count
from turnmeter.wire.gemini import GeminiPart, add_parts
from turnmeter.wire.gemini_usage import GeminiUsage
from turnmeter.wire.reply import Reply
from turnmeter.wire.request import ABSENT, REPLY, TOOL_CALL, TOOL_RESULT, USER, Part, as_text

_is_log = re.compile(rb'\s*\{(?=[^{}]*"sessionId")[^{}]*"projectHash"').match
_has_reply = re.compile(rb'"type"\s*:\s*"gemini"').search
_find_session = re.compile(rb'"sessionId"\s*:\s*"([^"]+)"').search
_CHATS = "chats"
_SUMMARY = "<state_snapshot>"

_Content = str | GeminiPart | list[GeminiPart | str] | None


class _Tokens(Struct, gc=False):
    input: Count = None
    output: Count = None
    cached: Count = None
    thoughts: Count = None
    tool: Count = None


class _ToolCall(Struct, rename="camel", gc=False):
    id: str | None = None
    name: str | None = None
    args: Raw = ABSENT
    result: _Content = None
    status: str | None = None
    timestamp: datetime | None = None  # of its end
    agent_id: str | None = None


class _Record(Struct, rename="camel", gc=False):
    """A message, the session or a change to the session."""

    id: str | None = None
    type: str | None = None
    timestamp: datetime | None = None
    content: _Content = None
    model: str | None = None
    tokens: _Tokens | None = None
    tool_calls: list[_ToolCall] | None = None
    kind: str | None = None
    messages: "list[_Record] | None" = None
    change: "_Record | None" = field(default=None, name="$set")


class _Delegation(Struct, gc=False):
    agent_name: str | None = None


_decode, _decode_delegation = lenient.decoder(_Record), lenient.decoder(_Delegation)


def _identify(path: Path, head: bytes) -> Log | None:
    if not (_is_log(head) or (path.name.startswith("session-") and _has_reply(head))):
        return None
    name = found[1].decode(errors="replace") if (found := _find_session(head)) else path.stem
    return Log(path, name, path.parent.name if path.parent.parent.name == _CHATS else None)


def _play(logs: list[Log], playback: Playback) -> None:
    agents: dict[str, str] = {}  # by their sessions
    sessions: dict[str | None, str] = {}
    read = [(log, *_messages(log, playback)) for log in logs]
    for log, is_sub_agent, messages in sorted(read, key=lambda each: each[1]):
        if _CHATS in log.path.parts[1:]:
            playback.name_project(next(each.parent.name for each in log.path.parents if each.name == _CHATS))
        agent, caller = (agents.get(log.name, "sub-agent"), playback.program) if is_sub_agent else (None, None)
        sessions[log.name] = sessions.get(log.parent) or log.parent or log.name
        thread = Thread(Conversation(playback, "gemini", agent, caller), sessions[log.name])
        for message in messages:
            if not (at := seconds(message.timestamp)):
                playback.damaged += 1
            elif message.type == "user":
                _read_input(thread, message, at)
            elif message.model or message.tokens:  # or else it was put in the model's mouth
                _read_reply(thread, message, at)
                agents |= {call.agent_id: _agent(call) for call in message.tool_calls or () if call.agent_id}
        thread.close()


def _messages(log: Log, playback: Playback) -> tuple[bool, list[_Record]]:
    """Whether it is a sub-agent's, and each message at its fullest. One that was rewound was still paid for."""
    is_sub_agent, messages = log.parent is not None, dict[object, _Record]()
    for record in (read_lines if log.path.suffix == ".jsonl" else read_document)(log.path, _decode, playback):
        is_sub_agent = is_sub_agent or record.kind == "subagent"
        for message in (record.change or record).messages or [record]:
            key = message.id or len(messages)
            if message.type in ("user", "gemini") and (message.tokens or not messages.get(key, message).tokens):
                messages[key] = message
    return is_sub_agent, list(messages.values())


def _read_input(thread: Thread, message: _Record, at: float) -> None:
    parts = _parts(USER, message.content)
    if any(part.kind == TOOL_RESULT for part in parts):  # which are taken from their calls
        return
    if parts and _SUMMARY in parts[0].text:
        thread.compact(at)
    else:
        thread.open_turn(message.id or f"{thread.session} {at}")
    thread.hear(parts, at)


def _read_reply(thread: Thread, message: _Record, at: float) -> None:
    reply, tokens, calls = Reply(message.model), message.tokens, message.tool_calls or []
    if tokens and tokens.input:  # zeros stand for a count that it missed
        GeminiUsage(tokens.input, tokens.tool, tokens.cached, tokens.output, tokens.thoughts).report(reply)
    thread.begin(f"{thread.session} {message.id or at}", at, reply)
    asked = [Part(TOOL_CALL, as_text(call.args), 1, call.id, call.name) for call in calls]
    thread.say([part for part in _parts(REPLY, message.content) if part.kind == REPLY] + asked, at)
    for call in calls:
        parts = _parts(TOOL_RESULT, call.result)
        text = "".join(part.text for part in parts if part.kind == TOOL_RESULT)
        result = Part(TOOL_RESULT, text, 1, call.id, call.name, call.status == "error")
        if parts:
            thread.hear([result, *(part for part in parts if part.kind != TOOL_RESULT)], seconds(call.timestamp))
        result.failed = False  # a command that fails is no fault of the model's call


def _agent(call: _ToolCall) -> str:
    named = _decode_delegation(bytes(call.args)).agent_name if bytes(call.args).startswith(b"{") else None
    return named or call.name or "sub-agent"


def _parts(kind: int, content: _Content) -> list[Part]:
    parts: list[Part] = []
    each = content if isinstance(content, list) else [content] if content else []
    add_parts(parts, kind, [GeminiPart(part) if isinstance(part, str) else part for part in each], 1)
    return parts


FORMAT = Format("gemini-cli", _identify, _play)
