"""Turns, agents and labels, as a client states them in request headers."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from urllib.parse import unquote_to_bytes

from msgspec.structs import asdict, replace

from turnmeter.hooks.libraries import load_all
from turnmeter.recorder.libraries import Marks
from turnmeter.recorder.live import recorder
from turnmeter.recorder.process import warn_once
from turnmeter.recorder.recent import Recent
from turnmeter.recorder.scopes import Scope
from turnmeter.recorder.turns import MAX_LABELS, Turn, short_name

PREFIXES = ("turnmeter-", "x-turnmeter-")
MAX_TURNS = 10_000

_MARKS = ("turn", "turn-id", "agent", "labels")


def read(ours: Mapping[str, str], headers: Mapping[str, str]) -> Marks | None:
    """What a known client says in its own headers, overridden by `ours`: those with one of `PREFIXES`, lower-cased."""
    found = (library.read_marks(headers) for library in load_all() if library.read_marks)
    theirs = next(filter(None, found), None)
    if not ours:
        return theirs
    stated = {name.partition("turnmeter-")[2]: value for name, value in ours.items()}
    if stated.keys() - _MARKS:
        known = ", ".join(PREFIXES[0] + mark for mark in _MARKS)
        warn_once("unknown_header", f"a request header was ignored; the proxy reads {known}")
    name, turn_id, agent = (_name(stated.get(mark, "")) for mark in ("turn", "turn-id", "agent"))
    labels = _labels(stated.get("labels", ""))
    given = asdict(Marks(turn_id, name, agent, labels, labels.get("session")))
    return replace(theirs or Marks(), **{field: value for field, value in given.items() if value})


class MarkedTurns:
    """No header says that a turn is over, so its end is inferred, and only the most recent keep their budgets."""

    def __init__(self) -> None:
        self._by_id: Recent[str, Turn] = Recent(MAX_TURNS)

    @contextmanager
    def scope_of(self, marks: Marks | None) -> Iterator[Scope | None]:
        if marks is None:
            yield None
            return
        # Like a framework's run, a turn with no id carries on whichever earlier turn its call follows from.
        turn = (
            self._identified(marks.turn_id, marks.name)
            if marks.turn_id
            else recorder.turns.open("framework", marks.name)
        )
        turn.labels = marks.labels or turn.labels
        if marks.session_id:
            turn.name_session(marks.session_id)
        scope = Scope(turn, marks.agent, None)
        scope.summariser = marks.summariser
        try:
            yield scope
        finally:
            turn.origin = "inferred"

    def _identified(self, turn_id: str, name: str | None) -> Turn:
        turn = self._by_id.use(turn_id, lambda: recorder.turns.open("inferred", name))
        turn.id, turn.name = turn_id, turn.name or name
        return turn


def _labels(text: str) -> dict[str, str]:
    pairs = (pair.partition("=") for pair in text.split(",")[:MAX_LABELS])
    return {_name(key): _name(value) for key, _, value in pairs if key.strip()}


def _name(text: str) -> str:
    raw = unquote_to_bytes(text.strip().encode(errors="surrogateescape"))
    try:
        return short_name(raw.decode())
    except UnicodeError:  # Node's fetch and Python's http.client send headers in Latin-1
        return short_name(raw.decode("latin-1"))
