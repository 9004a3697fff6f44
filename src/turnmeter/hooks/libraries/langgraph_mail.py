"""Deliveries in LangGraph, which has shared state in place of a mailbox.

An agent is a node that calls a chat model. What it adds to `messages` is delivered to each other agent that later
starts with that message in its state.
"""

from typing import Any
from weakref import WeakKeyDictionary

from turnmeter.recorder.live import recorder
from turnmeter.recorder.mail.inbox_checks import watch
from turnmeter.recorder.mail.inboxes import MAX_DELIVERIES, Inbox, Message
from turnmeter.recorder.mail.names import agent_name
from turnmeter.recorder.mail.texts import Fingerprint
from turnmeter.recorder.process import new_id
from turnmeter.recorder.recent import Recent
from turnmeter.recorder.scopes import Scope

_MAX_THREADS = 1024


class _Post:
    message: Message | None = None  # made when there is a recipient

    def __init__(self, author: str, round: int) -> None:
        self.author, self.round, self.readers = author, round, {author}


class _Transcript:
    def __init__(self, team: str) -> None:
        self.team, self.id, self.round = team, new_id(), 0
        self.authors: set[str] = set()
        self.posts: Recent[int, list[_Post]] = Recent(MAX_DELIVERIES)  # by the text's hash: a reducer may copy it
        self.inboxes: dict[str, Inbox] = {}

    def post(self, author: str, text: str, round: int) -> None:
        self.authors.add(author)
        alike = self.posts.use(hash(text), list)
        alike.append(_Post(author, round))
        del alike[:-MAX_DELIVERIES]

    def deliver(self, texts: list[str], agent: str, scope: Scope) -> Inbox:
        inbox = self.inboxes.get(agent) or self.inboxes.setdefault(agent, Inbox(recorder, self.team, agent))
        unread, later_copies = [], dict[int, int]()
        for text in reversed(texts):
            alike = self.posts.get(hash(text), [])
            place = later_copies[hash(text)] = later_copies.get(hash(text), 0) + 1
            if place <= len(alike) and agent not in alike[-place].readers:
                unread.append((alike[-place], text))
        for post, text in reversed(unread):
            post.readers.add(agent)
            post.message = post.message or Message(
                new_id(), post.author, Fingerprint(text), round=post.round, conversation_id=self.id, as_reply=True
            )
            inbox.deliver(post.message, scope)
        return inbox


_by_run: WeakKeyDictionary[Scope, _Transcript] = WeakKeyDictionary()
_by_thread: Recent[tuple[str, str], _Transcript] = Recent(_MAX_THREADS)  # a checkpointer carries messages between runs


class AgentRun:
    """One agent's node, from its input to its output."""

    _transcript: _Transcript | None = None  # set when it first calls a model
    _inbox: Inbox | None = None
    _round = 0

    def __init__(self, agent: str, scope: Scope, graph: Scope, inputs: Any, thread_id: object) -> None:
        self._agent, self._scope, self.graph, self._thread_id = agent, scope, graph, thread_id
        self._given = list(messages_of(inputs))

    def calls_model(self) -> None:
        with recorder.lock:
            if self._transcript:
                return
            transcript = self._transcript = self._find_transcript()
            self._round = transcript.round = transcript.round + 1
            if transcript.authors - {self._agent}:
                self._inbox = transcript.deliver(list(map(_text, self._given)), self._agent, self._scope)
                self._inbox.begin_turn()
                watch(self._inbox, self.graph)

    def ended(self, outputs: Any) -> None:
        if self._inbox:
            self._inbox.end_turn()
        if self._transcript:
            given = set(map(_identity, self._given))
            with recorder.lock:
                for message in messages_of(outputs):
                    if _identity(message) not in given and (text := _text(message)):
                        self._transcript.post(self._agent, text, self._round)

    def _find_transcript(self) -> _Transcript:
        team = agent_name(self._scope.turn.name or "LangGraph")
        if self._thread_id is None:
            return _by_run.get(self.graph) or _by_run.setdefault(self.graph, _Transcript(team))
        return _by_thread.use((team, str(self._thread_id)), lambda: _Transcript(team))


def _field(value: Any, name: str) -> Any:
    return value.get(name) if isinstance(value, dict) else getattr(value, name, None)


def messages_of(state: Any) -> list[Any]:
    """Those of a state, an update, a `Command` or a list of commands."""
    if isinstance(state, list):
        return [message for command in state if hasattr(command, "goto") for message in messages_of(command)]
    messages = _field(state.update if hasattr(state, "goto") else state, "messages")
    return messages if isinstance(messages, list) else [] if messages is None else [messages]


def _identity(message: Any) -> object:
    return _field(message, "id") or id(message)


def _text(message: Any) -> str:
    """Blocks reach the prompt apart, so the longest stands for the message."""
    content = message[-1] if isinstance(message, tuple) and message else _field(message, "content") or message
    texts = (_field(block, "text") if isinstance(block, dict) else block for block in _listed(content))
    return max((text for text in texts if isinstance(text, str)), key=len, default="")


def _listed(content: Any) -> list[Any]:
    return content if isinstance(content, list) else [content]
