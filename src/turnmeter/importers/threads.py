"""Gathers what a log says, in the order in which it says it, into the calls of one agent's conversation."""

from turnmeter.importers.logged_calls import LoggedCall, Run
from turnmeter.importers.playback import Conversation
from turnmeter.wire.reply import Reply
from turnmeter.wire.request import REPLY, TOOL_CALL, TOOL_RESULT, Part


class Thread:
    """Only the latest call is held. It is recorded when the next begins, or when the thread is closed."""

    def __init__(self, conversation: Conversation, session: str) -> None:
        self.conversation, self.session = conversation, session
        self.latest: LoggedCall | None = None
        self._heard: list[Part] = []
        self._turn: str | None = None
        self._compacted = False
        self._ready_at: float | None = None

    def open_turn(self, name: str) -> None:
        self._turn = name

    def hear(self, parts: list[Part], at: float | None, *, timed: bool = True) -> None:
        """Input for the next call. Unless it is `timed`, its time says nothing of how long a tool ran."""
        self._heard += parts
        self._ready_at = at or self._ready_at
        for part in parts:
            if part.kind == TOOL_RESULT and (run := self._awaiting(part.call_id)):
                run.result_chars, run.failed, run.ended = len(part.text), part.failed, at if timed else None

    def _awaiting(self, call_id: str | None) -> Run | None:
        runs = self.latest.runs if self.latest else ()
        return next((run for run in runs if run.call.call_id == call_id and run.result_chars is None), None)

    def compact(self, at: float | None) -> None:
        """What is heard from here on replaces the context."""
        self._heard, self._compacted, self._ready_at = [], True, at or self._ready_at

    def begin(self, name: str, at: float, reply: Reply) -> LoggedCall:
        """A reply first shows at this time. Its call is taken to have been sent as soon as its input was there."""
        self.close()
        started = min(self._ready_at or at, at)
        self.latest = LoggedCall(name, self.session, self._turn, self._heard, self._compacted, started, at, reply)
        self._heard, self._turn, self._compacted, self._ready_at = [], None, False, at
        return self.latest

    def say(self, parts: list[Part], at: float) -> None:
        """More of the latest reply."""
        assert self.latest
        self.latest.said += parts
        self.latest.ended = self._ready_at = at
        self.latest.runs += [Run(part, at) for part in parts if part.kind == TOOL_CALL]

    def close(self) -> None:
        if logged := self.latest:
            self.latest = None
            if not logged.reply.has_output:
                _measure(logged)
            self.conversation.record(logged)


def _measure(logged: LoggedCall) -> None:
    """For logs that keep a reply's messages, and not the reply itself."""
    reply = logged.reply
    for part in logged.said:
        if part.kind == TOOL_CALL:
            reply.add_tool_call(part.tool, part.call_id)
            reply.add_arguments(part.text)
        elif part.kind == REPLY:
            reply.add_text(part.text)
