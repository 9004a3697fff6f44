"""Plays logged calls through a recorder whose clock is the log's, and keeps the events."""

import re
from bisect import bisect_right, insort
from collections import defaultdict
from operator import attrgetter
from pathlib import PureWindowsPath
from typing import NamedTuple

from turnmeter.billing import CHARS_PER_TOKEN
from turnmeter.events.base import Event
from turnmeter.events.calls import LOGGED_ID_PREFIX, Call
from turnmeter.events.deliveries import Appearance, Delivery, DeliveryUpdate
from turnmeter.events.turns import ToolRun
from turnmeter.importers.logged_calls import LoggedCall
from turnmeter.recorder import signs
from turnmeter.recorder.clock import Clock
from turnmeter.recorder.core import Recorder
from turnmeter.recorder.mail.names import agent_name
from turnmeter.recorder.process import derived_id
from turnmeter.recorder.prompts import NOTHING, Prompt, Summary, digest, prompt_of
from turnmeter.recorder.scopes import Caller, Rejected, Scope, Typed
from turnmeter.recorder.tool_results import read_tool_results
from turnmeter.recorder.turns import short_name
from turnmeter.wire.reply import is_response_id, tool_name
from turnmeter.wire.request import SYSTEM, USER, Part, Request

_is_random_uuid = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}").fullmatch


class Moment(NamedTuple):
    """Where a session stood when its own agent made a call."""

    at: float
    turn_id: str
    chars: list[int]


class _Time:
    now = 0.0

    def read(self) -> float:
        return self.now


class Playback:
    """For logs that belong together: a session's, and those of its sub-agents and forks."""

    def __init__(self, program: str, with_project: bool) -> None:
        self.program, self._with_project = program, with_project
        self.time = _Time()
        # Its writer is never started: the events get ids that are the same at every import, and go to the store.
        self.recorder = Recorder(Clock(self.time.read, self.time.read))
        self.events: list[Event] = []
        self.damaged = 0
        self.labels: dict[str, str] | None = None
        self._moments: dict[str, list[Moment]] = defaultdict(list)

    def name_project(self, folder: str | None) -> None:
        """The first name holds, as an agent changes its directory."""
        if self._with_project and folder and not self.labels:
            self.labels = {"project": short_name(PureWindowsPath(folder).name)}  # which knows both separators

    def note(self, session: str, moment: Moment) -> None:
        insort(self._moments[session], moment, key=attrgetter("at"))

    def moment(self, session: str, at: float) -> Moment | None:
        moments = self._moments[session]
        index = bisect_right(moments, at, key=attrgetter("at"))
        return moments[index - 1] if index else None


class Conversation:
    """One agent's calls. Each names the call before it and brings only what is new, so no history is read twice."""

    def __init__(self, playback: Playback, api: str, agent: str | None = None, caller: str | None = None) -> None:
        """With a `caller`, it is a sub-agent's."""
        self.playback, self.api = playback, api
        self.agent, self._caller = agent_name(agent or playback.program), caller
        self.hides_opening = True  # the log has neither the system prompt nor the catalog
        self.branches = False  # it starts from the context of the session's own agent
        self._id = ""
        self._from = Caller()
        self._follows: str | None = None
        self._said: list[Part] = []
        self._chars = NOTHING.chars
        self._opening_chars = self._message_chars = 0
        self._request: str | None = None  # the delivery that it has yet to answer

    def record(self, logged: LoggedCall) -> None:
        playback, reply, name = self.playback, logged.reply, derived_id(self.playback.program, logged.id)
        playback.time.now, self._id = logged.started, self._id or derived_id(logged.session, name)
        if not (isinstance(reply.response_id, str) and is_response_id(reply.response_id)):
            reply.response_id = LOGGED_ID_PREFIX + name
        scope, prompt = self._scope(logged), self._prompt(logged)
        scope.rejections[:] = [Rejected(playback.program, "validation")] if logged.rejects else []
        request = Request(self.api, reply.model, follows=self._follows, unread=True)
        attempt = playback.recorder.begin_read(request, prompt, None, {}, self._from)
        call = attempt.call
        call.event_id, call.source, call.server_history = name, "logs", False
        self._place(call, logged)
        self._read_results(call, prompt, scope)
        playback.time.now = max(logged.ended or 0, logged.started)
        attempt.answer(reply)
        call.duration_ms = _ms(logged.started, logged.ended)
        self._follows, self._said, self._chars = call.response_id, logged.said, prompt.chars
        events: list[Event] = [call, *_tool_runs(logged, call, scope)]
        if self._caller:
            events += self._messages(logged, call, self._caller)
        elif not self.branches:
            playback.note(logged.session, Moment(logged.started, scope.turn.id, prompt.chars))
        for event in events:
            event.run_id = call.session_id or ""
        if logged.copied:  # a fork goes on in a conversation of its own
            self._id, self._request = "", None
        else:
            playback.events += events

    def _place(self, call: Call, logged: LoggedCall) -> None:
        """The log knows what a live recorder must infer."""
        call.conversation_id, call.summariser = self._id, logged.summariser
        if logged.summariser:
            call.conversation_id, call.cause = derived_id(call.event_id, "summary"), "first"
        if logged.compacted and self._follows:
            call.cache_break, call.stable_prefix_chars = "history_rewritten", self._opening_chars

    def _read_results(self, call: Call, prompt: Prompt, scope: Scope) -> None:
        """Those that come with new input, or in a re-ask, are carried like any others."""
        call.tool_results = call.tool_results or read_tool_results(prompt, None, scope.turn, self.agent)
        for result in call.tool_results:
            result.untimed = False

    def _scope(self, logged: LoggedCall) -> Scope:
        """Each agent has its own copy of a turn, so that two who read the same file are not in a loop."""
        playback, scope = self.playback, self._from.scope
        if logged.turn or not scope:
            turn = playback.recorder.turns.open("inferred", playback.program)
            within = playback.moment(logged.session, logged.started) if self._caller or self.branches else None
            turn.id = within.turn_id if within else derived_id(logged.turn or logged.id)
            turn.labels = playback.labels
            turn.name_session(_session_id(logged.session))
            if within and self.branches and not scope:
                self._chars, self._opening_chars, self.hides_opening = within.chars, within.chars[SYSTEM], False
            scope = self._from.scope = Scope(turn, self.agent, None)
            self._from.requester = Typed()
        return scope

    def _prompt(self, logged: LoggedCall) -> Prompt:
        if logged.compacted:
            self._said, self._chars, self._message_chars = [], NOTHING.chars.copy(), 0
            self._chars[SYSTEM] = self._opening_chars
        prompt = prompt_of(self._said + logged.heard, Summary(b"", digest(logged.id), self._chars))
        usage = logged.reply.usage
        if self.hides_opening and usage and usage.input_tokens:
            self._size_opening(prompt.chars, round(usage.input_tokens * CHARS_PER_TOKEN))
        return prompt

    def _size_opening(self, chars: list[int], counted_chars: int) -> None:
        """As what the first count leaves over. A smaller count shows that this held history which the log lacks."""
        if not 0 < self._opening_chars <= counted_chars:
            chars[SYSTEM] -= self._opening_chars
            self._opening_chars = max(counted_chars - sum(chars), 1)
            chars[SYSTEM] += self._opening_chars

    def _messages(self, logged: LoggedCall, call: Call, sender: str) -> list[Event]:
        """A sub-agent's input is a request from its caller, and a reply that calls no tool is the answer."""
        events: list[Event] = []
        asked = (part.text for part in logged.heard if logged.turn and part.kind == USER)
        chars = min(sum(len(text) for text in asked if not signs.is_aside(text)), call.new_input_chars)
        call.new_input_chars -= chars
        call.history_chars -= self._message_chars
        call.agent_message_chars = self._message_chars = self._message_chars + chars
        if chars:
            name = self._request = f"{call.event_id}-asked"
            delivery = Delivery(
                **call.turn_fields(),
                event_id=name,
                started_at=call.started_at,
                delivery_id=name,
                message_id=name,
                team=self.playback.program,
                sender=sender,
                recipient=self.agent,
                kind="request",
                chars=chars,
                state="shown",
            )
            events.append(delivery)
        if self._message_chars and call.usage and (tokens := call.usage.input_tokens):
            share = round(tokens * self._message_chars / sum(self._chars), 3)
            appearance = Appearance(
                **call.turn_fields(),
                event_id=f"{call.event_id}-read",
                started_at=call.started_at,
                call_event_id=call.event_id,
                team=self.playback.program,
                sender=sender,
                tokens=share,
                cached_tokens=0 if chars else min(share, call.usage.cache_read_tokens or 0),
            )
            events.append(appearance)
        if (request := self._request) and not call.tool_calls:
            at, self._request = self.playback.time.now, None
            events.append(DeliveryUpdate(event_id=f"{request}-1", started_at=at, delivery_id=request, state="answered"))
        return events


def _session_id(name: str) -> str:
    """The program's own, by which it can be resumed, unless that could be text or begins with the time."""
    return name if _is_random_uuid(name) else derived_id(name)


def _ms(started: float, ended: float | None) -> float | None:
    return None if ended is None else round(max(ended - started, 0) * 1000, 1)


def _tool_runs(logged: LoggedCall, call: Call, scope: Scope) -> list[ToolRun]:
    """Each one's id begins with that of the call which asked for it."""
    runs = []
    for number, run in enumerate(logged.runs):
        if run.result_chars is not None:
            event = ToolRun(event_id=f"{call.event_id}.{number}", started_at=run.started, tool=tool_name(run.call.tool))
            event.duration_ms = _ms(run.started, run.ended)
            event.argument_chars, event.result_chars = len(run.call.text), run.result_chars
            event.error_type = "tool_error" if run.failed else None
            runs.append(scope.turn.stamp(event, scope.agent))
    return runs
