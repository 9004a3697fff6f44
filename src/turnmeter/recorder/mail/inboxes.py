"""One agent's deliveries, and which of them a prompt holds."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, count
from operator import attrgetter
from typing import Literal, NamedTuple, get_args

from xxhash import xxh3_64_hexdigest

from turnmeter.events.deliveries import Delivery, DeliveryUpdate, State
from turnmeter.recorder.core import Recorder
from turnmeter.recorder.mail.texts import Finder, Fingerprint, Found
from turnmeter.recorder.process import new_id
from turnmeter.recorder.prompts import DIGEST_BYTES, Prompt
from turnmeter.recorder.scopes import Scope
from turnmeter.wire.request import MEDIA, REPLY, Part

MAX_DELIVERIES = 4096  # past this, the older half is forgotten
_MAX_SEARCHED_PARTS = 2 * MAX_DELIVERIES
_STANDING = {state: rank for rank, state in enumerate(get_args(State))}

Outcome = Literal["unknown", "dropped", "partial", "shown"]

_serial = count()


class Message(NamedTuple):
    id: str
    sender: str
    text: Fingerprint
    kind: str = "notice"
    round: int | None = None
    conversation_id: str | None = None
    as_reply: bool = False  # the prompt may give it the model's own role, as a shared transcript does
    by_agent: bool = True  # or else it is the user's input, passed on


def new_message(sender: str, text: str) -> Message:
    return Message(new_id(), sender, Fingerprint(text))


def delivery_id(message_id: str, recipient: str) -> str:
    return xxh3_64_hexdigest(f"{message_id} {recipient}".encode(errors="replace"))


class Entry:
    __slots__ = ("id", "message", "recorder", "serial", "state")

    def __init__(self, message: Message, recipient: str, recorder: Recorder) -> None:
        self.recorder = recorder
        self.id, self.message, self.serial = delivery_id(message.id, recipient), message, next(_serial)
        self.state: State = "pending"

    def learn(self, state: Outcome, batch: int | None) -> None:
        if _STANDING[state] > _STANDING[self.state]:
            self.state = state
            now = self.recorder.clock.timestamp()
            self.recorder.writer.write(DeliveryUpdate(started_at=now, delivery_id=self.id, state=state, batch=batch))


class Match(NamedTuple):
    entry: Entry
    part: int  # counting the system prompt's parts
    at: int  # in characters, from the start of the part
    chars: int
    whole: bool


class Inbox:
    batch: int | None = None  # names the turn that the agent is taking

    def __init__(self, recorder: Recorder, team: str, agent: str) -> None:
        self.recorder, self.team, self.agent = recorder, team, agent
        self.offered: list[Entry] = []  # what was waiting when that turn began
        self._waiting: list[Entry] = []
        self._keep(())

    def _keep(self, entries: Iterable[Entry]) -> None:
        self.entries: dict[str, Entry] = {}  # by message
        self._alike: dict[int, list[Entry]] = {}
        self._parts: dict[bytes, list[Found]] = {}  # what each part of a prompt holds, so that it is searched once
        self._finder = Finder()
        self._unindexed: list[Fingerprint] = []  # most frameworks send messages as they are, and need no search
        for entry in entries:
            self._index(entry)

    def _index(self, entry: Entry) -> None:
        text = entry.message.text
        self.entries[entry.message.id] = entry
        self._alike.setdefault(text.key, []).append(entry)
        self._parts[text.digest] = [Found(0, text.chars, text.key, True)]
        self._unindexed.append(text)

    def deliver(self, message: Message, scope: Scope | None) -> None:
        """Record a delivery, and expect it."""
        event = Delivery(
            started_at=self.recorder.clock.timestamp(),
            delivery_id=self.expect(message).id,
            team=self.team,
            conversation_id=message.conversation_id,
            round=message.round,
            message_id=message.id,
            sender=message.sender,
            recipient=self.agent,
            agent=self.agent,
            kind=message.kind,
            chars=message.text.chars,
            answers_recorded=message.kind == "request",
        )
        self.recorder.writer.write(scope.turn.stamp(event, self.agent) if scope else event)

    def expect(self, message: Message) -> Entry:
        with self.recorder.lock:
            if message.id not in self.entries:
                if len(self.entries) >= MAX_DELIVERIES:
                    self._forget_older_half()
                self._index(entry := Entry(message, self.agent, self.recorder))
                self._waiting.append(entry)
            return self.entries[message.id]

    def _forget_older_half(self) -> None:
        entries = list(self.entries.values())
        for entry in entries[: MAX_DELIVERIES // 2]:
            entry.learn("unknown", None)
        self._keep(entries[MAX_DELIVERIES // 2 :])
        self._waiting = [entry for entry in self._waiting if entry.message.id in self.entries]

    def begin_turn(self) -> None:
        with self.recorder.lock:
            self.batch = int(self.recorder.clock.timestamp() * 1e6) * 1000
            self.offer_waiting()

    def offer_waiting(self) -> None:
        with self.recorder.lock:
            undecided = [entry for entry in self.offered if entry.state == "pending"]
            self.offered, self._waiting = undecided + self._waiting, []

    def end_turn(self) -> None:
        """A turn with no answered call says nothing of what the agent saw."""
        with self.recorder.lock:
            for entry in self.offered:
                entry.learn("unknown", self.batch)
            self.batch, self.offered = None, []

    def match(self, prompt: Prompt) -> list[Match]:
        """From the end of the prompt. Of messages that read alike, each is taken once, in the order of arrival."""
        matches: dict[Entry, Match] = {}
        taken: Counter[int] = Counter()
        before = float("inf")
        with self.recorder.lock:
            for number, part, (at, chars, key, whole) in self._found_in(prompt):
                alike = self._alike[key]
                if taken[key] == len(alike) or (part.kind >= REPLY and not alike[-1].message.as_reply):
                    continue
                entry = alike[0] if len(alike) == 1 else _latest_free(alike, before, matches)
                matches[entry], before = Match(entry, number, at, chars, whole), entry.serial
                taken[key] += 1
        return list(matches.values())

    def _found_in(self, prompt: Prompt) -> Iterator[tuple[int, Part, Found]]:
        parts, digests = prompt.parts, prompt.system + prompt.history
        if len(self._parts) > _MAX_SEARCHED_PARTS + len(parts):
            self._keep(list(self.entries.values()))
        for number in reversed(range(len(parts))):
            part, digest = parts[number], digests[number * DIGEST_BYTES : (number + 1) * DIGEST_BYTES]
            if (found := self._parts.get(digest)) is None:
                found = self._parts[digest] = [] if part.kind == MEDIA else self._search(part.text)
            for each in reversed(found):
                yield number, part, each

    def _search(self, text: str) -> list[Found]:
        while self._unindexed:
            self._finder.add(self._unindexed.pop())
        return self._finder.find(text)


def _latest_free(alike: list[Entry], before: float, taken: dict[Entry, Match]) -> Entry:
    split = bisect_left(alike, before, key=attrgetter("serial"))
    places = chain(reversed(range(split)), range(split, len(alike)))
    return next(alike[place] for place in places if alike[place] not in taken)
