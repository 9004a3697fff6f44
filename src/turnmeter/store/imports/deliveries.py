"""A team's own log of deliveries. The whole file is checked before any of it is stored."""

import math
import re
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from io import BufferedIOBase
from itertools import pairwise, starmap
from typing import TypeVar, get_args
from unicodedata import normalize

from xxhash import xxh3_64_hexdigest, xxh3_128_hexdigest

from turnmeter.errors import TurnmeterError
from turnmeter.events.deliveries import Delivery, State
from turnmeter.recorder.mail.names import is_name
from turnmeter.store.imports.delivery_rows import REQUIRED, Cells, decoded, is_log, rows
from turnmeter.store.imports.delivery_times import Times
from turnmeter.wire.reply import identifier

T = TypeVar("T")

_STATES: dict[str, State] = {state: state for state in get_args(State)}
_STATES |= {"read": "shown", "seen": "shown", "answered": "shown"}
_NO_VALUE = {"", "-", "\N{EM DASH}", "\N{EN DASH}", "\\n", "na", "n/a", "#n/a", "nan", "nat", "none", "null"}
_WHOLE_NUMBER = re.compile(
    r"(\d{1,3}(?:([,.'\N{RIGHT SINGLE QUOTATION MARK}\s])\d{3})(?:\2\d{3}){0,3}|\d{1,15})(?:[.,]0+)?"
)
_EXPONENT = re.compile(r"\d+(?:\.\d+)?[eE][+-]?\d+")
_MAX_ID_CHARS = 256
_MAX_BYTES = 2**30


def recognises(head: bytes) -> bool:
    return is_log(decoded(head, "replace"))


def events(file: BufferedIOBase) -> Iterator[Delivery]:
    if len(data := file.read(_MAX_BYTES + 1)) > _MAX_BYTES:
        raise TurnmeterError(f"This is larger than the limit of {_MAX_BYTES // 2**30} GiB. Split it.")
    try:
        table = list(rows(decoded(data)))
    except UnicodeError:
        raise TurnmeterError("The delivery log is not in UTF-8. Save it again as CSV UTF-8.") from None
    if not table:
        raise TurnmeterError("The delivery log has a header and no rows.")
    reader = _Reader(table)
    # A log and its stand-ins are named from its oldest end, which stays the same as it grows.
    if reader.runs_newest_first(table):
        table.reverse()
    deliveries = [reader.delivery(line, cells) for line, cells in table]
    _identify(deliveries)
    return iter(deliveries)


class _Reader:
    def __init__(self, table: list[tuple[int, Cells]]) -> None:
        times = Times({cells.get(name, "") for _, cells in table for name in ("sent_at", "answered_at")})
        self._time, self._count, self._name = cache(times.seconds), cache(_whole_number), cache(self._name_or_stand_in)
        self._answers_recorded = any("answered_at" in cells for _, cells in table)
        self._names: dict[str, str] = {}

    def runs_newest_first(self, table: list[tuple[int, Cells]]) -> bool:
        if (self.sent_at(*table[0]) or 0) <= (self.sent_at(*table[-1]) or math.inf):
            return False
        times = filter(None, starmap(self.sent_at, table))
        return all(earlier_row >= later_row for earlier_row, later_row in pairwise(times))

    def sent_at(self, line: int, cells: Cells) -> float | None:
        return _value(self._time, "sent_at", line, cells)

    def delivery(self, line: int, cells: Cells) -> Delivery:
        for name in REQUIRED:
            if not cells.get(name):
                raise TurnmeterError(f"Line {line} has no {name}. Each row needs {', '.join(REQUIRED)}.")
        if max(len(cells["message_id"]), len(cells.get("run", ""))) > _MAX_ID_CHARS:
            raise TurnmeterError(f"Line {line}: a message_id or run may have at most {_MAX_ID_CHARS} characters.")
        sent_at, answered_at = self.sent_at(line, cells), _value(self._time, "answered_at", line, cells)
        if sent_at and answered_at and answered_at < sent_at:
            raise TurnmeterError(f"Line {line}: answered_at is before sent_at. Are they in the same time zone?")
        recipient = self._name(cells["recipient"])
        return Delivery(
            started_at=sent_at or 0,
            run_id=cells.get("run", ""),
            delivery_id="",
            team=self._name(cells["team"]) if cells.get("team") else "",
            round=_value(self._count, "round", line, cells),
            message_id=cells["message_id"].removesuffix(".0"),  # as a spreadsheet may write a number
            sender=self._name(cells["sender"]),
            recipient=recipient,
            agent=recipient,
            kind=_value(_kind, "kind", line, cells) or "notice",
            chars=_value(self._count, "chars", line, cells),
            state=_value(_state, "state", line, cells) or "unknown",
            answers_recorded=self._answers_recorded,
            answered_at=answered_at,
        )

    def _name_or_stand_in(self, name: str) -> str:
        """A name keeps the spelling that it first had."""
        name = normalize("NFKC", name)
        return self._names.setdefault(_folded(name), name if is_name(name) else f"unnamed-{len(self._names) + 1}")


def _value(read: Callable[[str], T], name: str, line: int, cells: Cells) -> T | None:
    text = cells.get(name, "")
    try:
        return None if text.lower() in _NO_VALUE else read(text)
    except ValueError as error:
        raise TurnmeterError(f"Line {line}: {name} {error}") from None


def _whole_number(text: str) -> int:
    if _EXPONENT.fullmatch(text) and float(text) < 1e15 and float(text).is_integer():
        return int(float(text))
    if not (number := _WHOLE_NUMBER.fullmatch(text)):
        raise ValueError("must be a whole number.")
    return int(re.sub(r"\D", "", number[1]))


def _folded(text: str) -> str:
    """The same for each way of typing a word."""
    return normalize("NFKC", text).casefold().rstrip(".")


@lru_cache(maxsize=256)
def _kind(text: str) -> str:
    return identifier(_folded(text)) or "notice"


@lru_cache(maxsize=256)
def _state(text: str) -> State:
    if _folded(text) not in _STATES:
        raise ValueError(f"must be one of {', '.join(get_args(State))}, or empty.")
    return _STATES[_folded(text)]


def _facts(row: Delivery) -> str:
    """What stays the same when a log is written again with later states and answers."""
    return repr((row.team, row.run_id, row.message_id, row.sender, row.recipient, row.round, row.chars, row.started_at))


def _identify(deliveries: list[Delivery]) -> None:
    """Ids come from the content, so that a copy of a log, or a longer one, adds only what is new.

    A log with neither runs nor times may open just as another does, so there all of it counts.
    """
    facts, first = list(map(_facts, deliveries)), deliveries[0]
    opening = facts[:1] if first.started_at or first.run_id else sorted(facts)
    log = "log-" + xxh3_64_hexdigest("".join(opening).encode())[:8]
    for row, fact in zip(deliveries, facts, strict=True):
        row.delivery_id = xxh3_128_hexdigest((fact if row.started_at or row.run_id else log + fact).encode())
        row.event_id = xxh3_128_hexdigest(f"{row.delivery_id} {row.state} {row.answered_at}".encode())
        row.team, row.run_id = row.team or log, row.run_id or log
