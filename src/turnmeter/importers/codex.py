"""Codex: `sessions/YEAR/MONTH/DAY/rollout-*.jsonl`, with a line for each item of the context, and running counts.

A fork or a sub-agent has a file of its own, which may begin with a copy of its parent's lines under new times.
"""

import re
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct

from turnmeter.events.calls import Usage
from turnmeter.importers.formats import Format, Log, read_lines, seconds
from turnmeter.importers.logged_calls import LoggedCall
from turnmeter.importers.playback import Conversation, Playback
from turnmeter.importers.threads import Thread
from turnmeter.wire import lenient
from turnmeter.wire.counts import Count
from turnmeter.wire.framing import UNREADABLE
from turnmeter.wire.openai_responses import Item, add_item
from turnmeter.wire.reply import Reply
from turnmeter.wire.request import REPLY, TOOL_RESULT, USER, Part

_is_log = re.compile(rb'[^\n]{0,200}"type"\s*:\s*"(?:session_meta|turn_context|event_msg|response_item)"').match
_find_ids = re.compile(rb'"type"\s*:\s*"session_meta".*?"id"\s*:\s*"([^"]+)"').findall
_find_parent = re.compile(rb'[^\n]*?"(?:parent_thread_id|forked_from_id)"\s*:\s*"([^"]+)"').match
_INSTANT_SECONDS = 0.05  # no model answers as quickly as a copy is written

_Total = Annotated[int, Meta(ge=0, le=2**48)]  # of a whole session, so it may pass any one count


class _Tokens(Struct, frozen=True, gc=False):
    input_tokens: _Total = 0
    cached_input_tokens: _Total = 0
    cache_write_input_tokens: _Total = 0
    output_tokens: _Total = 0
    reasoning_output_tokens: _Total = 0


class _Used(Struct, gc=False):
    input_tokens: Count = None
    cached_input_tokens: Count = None
    cache_write_input_tokens: Count = None
    output_tokens: Count = None
    reasoning_output_tokens: Count = None

    def usage(self) -> Usage:
        return Usage(
            input_tokens=self.input_tokens,
            output_tokens=self.output_tokens,
            cache_read_tokens=self.cached_input_tokens,
            cache_write_tokens=self.cache_write_input_tokens or None,
            reasoning_tokens=self.reasoning_output_tokens,
        )


class _Counts(Struct, gc=False):
    total_token_usage: _Tokens | None = None
    last_token_usage: _Used | None = None


class _Settings(Struct, gc=False):
    service_tier: str | None = None


class _Payload(Item, gc=False):
    """Of any type of line."""

    id: str | None = None
    cwd: str | None = None
    source: Any = None
    agent_role: str | None = None
    agent_path: str | None = None
    model: str | None = None
    turn_id: str | None = None
    thread_settings: _Settings | None = None
    info: _Counts | None = None
    response_id: str | None = None
    usage: _Used | None = None
    message: str | None = None
    replacement_history: list[Item] | None = None
    compaction_response_id: str | None = None


class _Line(Struct, gc=False):
    type: str = ""
    timestamp: datetime | None = None
    payload: _Payload | None = None


_decode_line = lenient.decoder(_Line)


def _identify(path: Path, head: bytes) -> Log | None:
    if not _is_log(head):
        return None
    name, *copied = _find_ids(head) or [path.stem.encode(errors="replace")]
    parent = found[1] if (found := _find_parent(head)) else next((each for each in copied if each != name), b"")
    return Log(path, name.decode(errors="replace"), parent.decode(errors="replace") or None)


def _play(logs: list[Log], playback: Playback) -> None:
    played: dict[str | None, _Rollout] = {}
    for log in logs:
        rollout = _Rollout(playback, log, played.get(log.parent))
        for line in read_lines(log.path, _decode_line, playback):
            try:
                if (at := seconds(line.timestamp)) and line.payload:
                    rollout.read(line.type, line.payload, at)
            except UNREADABLE:
                playback.damaged += 1
        rollout.close()
        played[log.name] = rollout


class _Rollout(Thread):
    def __init__(self, playback: Playback, log: Log, parent: "_Rollout | None") -> None:
        super().__init__(Conversation(playback, "openai-responses"), log.name)
        self._log, self._parent = log, parent
        self._created = 0.0
        self._model: str | None = None
        self._tier: str | None = None
        self._turn_id: str | None = None
        self._calls = 0
        self._total = _Tokens()
        self._counted: set[object] = set()  # the totals that it has reached, and its responses' ids
        self._has_records = False  # of each response, which tell more than the running counts do
        self._counts_first: bool | None = None  # early versions write a reply's items after its count
        self._is_open = False  # more of the latest reply may follow
        self._is_copy = False  # the latest count is the parent's

    def read(self, kind: str, payload: _Payload, at: float) -> None:
        if kind == "response_item":
            self._read_item(payload, at)
        elif kind == "session_meta" and not self._created:
            self._read_origin(payload, at)
        elif kind == "turn_context" or payload.type == "task_started":
            self._model = payload.model or self._model
            if payload.turn_id not in (None, self._turn_id):
                self._turn_id = payload.turn_id
                self.open_turn(payload.turn_id)
        elif payload.type == "user_message" and not self._turn_id:
            self.open_turn(f"{self._log.name} {self._calls}")
        elif payload.thread_settings:
            self._tier = payload.thread_settings.service_tier
        elif kind == "token_usage_record" and payload.usage and payload.response_id not in self._counted:
            self._has_records = True
            self._count(payload.usage, payload.response_id or at, at).reply.response_id = payload.response_id
        elif payload.type == "token_count" and payload.info:
            self._read_counts(payload.info, at)
        elif kind == "compacted":
            self._read_compaction(payload, at)

    def _read_origin(self, meta: _Payload, at: float) -> None:
        playback, parent, self._created = self.conversation.playback, self._parent, at
        playback.name_project(meta.cwd)
        if isinstance(meta.source, dict) and (kind := meta.source.get("subagent")):
            name = (meta.agent_path or "").rpartition("/")[2] or meta.agent_role
            agent = name or (kind if isinstance(kind, str) else "sub-agent")
            caller = parent.conversation.agent if parent else playback.program
            self.conversation = Conversation(playback, self.conversation.api, agent, caller)
            self.session = parent.session if parent else self._log.parent or self.session

    def _read_item(self, item: Item, at: float) -> None:
        parts: list[Part] = []
        add_item(parts, item, 1)
        if item.role == "assistant" or (item.type or "").endswith(("reasoning", "_call")):
            self._counts_first = bool(self._counts_first)
            if not self._is_open:
                self._begin(at)
            self.say(parts, at)
        elif parts:
            self.hear(parts, at, timed=not self._counts_first)
            if parts[0].kind != TOOL_RESULT:
                self._counts_first = None
            self._is_open = self._is_open and bool(self._counts_first)

    def _begin(self, at: float) -> LoggedCall:
        logged = self.begin(f"{self._log.name} {self._calls}", at, Reply(self._model, service_tier=self._tier))
        self._calls, self._is_open, self._is_copy = self._calls + 1, True, False
        return logged

    def _read_counts(self, counts: _Counts, at: float) -> None:
        """The same total is written again whenever a rate limit moves."""
        total, before = counts.total_token_usage, self._total
        if total == before:
            return
        self._total = total or before
        used = counts.last_token_usage or _growth(before, self._total)
        if self._has_records:
            self._counted.add(total)
        elif used.input_tokens:
            self._count(used, total or at, at)

    def _count(self, used: _Used, key: object, at: float) -> LoggedCall:
        logged = self.latest
        if not logged or logged.reply.usage or self._counts_first is not False:
            logged, self._counts_first = self._begin(at), self._counts_first is not False
        logged.reply.usage, self._is_open = used.usage(), bool(self._counts_first)
        self._is_copy = self._parent is not None and self._parent.has_counted(key)
        self._counted.add(key)
        return logged

    def has_counted(self, key: object) -> bool:
        return key in self._counted or (self._parent is not None and self._parent.has_counted(key))

    def _read_compaction(self, compacted: _Payload, at: float) -> None:
        if last := self.latest:
            text = "".join(part.text for part in last.said if part.kind == REPLY)
            named = compacted.compaction_response_id and compacted.compaction_response_id == last.reply.response_id
            last.summariser = bool(named or (text and not last.runs and text in (compacted.message or "")))
        parts = [] if compacted.replacement_history else [Part(USER, compacted.message or "", 1)]
        for item in compacted.replacement_history or ():
            add_item(parts, item, 1)
        self.compact(at)
        self.hear(parts, at)
        self._counts_first, self._is_open = None, False

    def close(self) -> None:
        if (last := self.latest) and self._log.parent:
            # Where the parent or the count is missing, only its time gives a copy away.
            instant = (last.ended or 0) - max(last.started, self._created) < _INSTANT_SECONDS
            last.copied = self._is_copy if self._parent and last.reply.usage else instant
        super().close()


def _growth(before: _Tokens, total: _Tokens) -> _Used:
    return _Used(*(max(getattr(total, name) - getattr(before, name), 0) for name in _Tokens.__struct_fields__))


FORMAT = Format("codex", _identify, _play)
