"""Turns, agents and labels, as a client states them in request headers."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from urllib.parse import unquote_to_bytes

from turnmeter.recorder.process import warn_once
from turnmeter.recorder.recent import Recent
from turnmeter.recorder.scopes import Scope, visiting
from turnmeter.recorder.turns import MAX_LABELS, Turn, open_turn, short_name

PREFIXES = ("turnmeter-", "x-turnmeter-")
MAX_TURNS = 10_000

_MARKS = ("turn", "turn-id", "agent", "labels")


class MarkedTurns:
    """No header says that a turn is over, so its end is inferred, and only the most recent keep their budgets."""

    def __init__(self) -> None:
        self._by_id: Recent[str, Turn] = Recent(MAX_TURNS)

    @contextmanager
    def entered(self, headers: Mapping[str, str]) -> Iterator[None]:
        """`headers` are those that start with one of `PREFIXES`, in lower case."""
        marks = {name.partition("turnmeter-")[2]: value for name, value in headers.items()}
        if marks.keys() - _MARKS:
            known = ", ".join(PREFIXES[0] + mark for mark in _MARKS)
            warn_once("unknown_header", f"a request header was ignored; the proxy reads {known}")
        name, turn_id, agent = (_name(marks.get(mark, "")) or None for mark in ("turn", "turn-id", "agent"))
        # Like a framework's run, a turn with no id carries on whichever earlier turn its call follows from.
        turn = self._identified(turn_id, name) if turn_id else open_turn("framework", name)
        turn.labels = _labels(marks.get("labels", "")) or turn.labels
        try:
            with visiting(Scope(turn, agent, None)):
                yield
        finally:
            turn.origin = "inferred"

    def _identified(self, turn_id: str, name: str | None) -> Turn:
        turn = self._by_id.use(turn_id, lambda: open_turn("inferred", name))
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
