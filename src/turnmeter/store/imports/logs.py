"""Our own lines in a mixed log: bare, behind a prefix, or wrapped by Docker or a JSON logger."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from io import BufferedIOBase
from typing import Any

import msgspec

from turnmeter.events.base import LINE_PREFIX, Event
from turnmeter.events.hops import Served, trip_id
from turnmeter.events.lines import LONGEST_LINE, decode_line
from turnmeter.wire.reply import identifier, tool_name

_DEEPEST_WRAPPING = 4
_MOST_TRIES = 16  # damaged events in one line, after which the rest of it is given up
_EARLIEST_IN_MS = 1e11  # 1973 in milliseconds, and the year 5138 in seconds
_NUMBERS = {"started_at": float, "request_ms": float, "handler_ms": float, "argument_chars": int, "result_chars": int}
_MARK = re.compile(r'(?<!\\)"turnmeter"\s*:\s*\d')
_QUOTED_MARK = re.compile(r'turnmeter\\+"\s*:\s*\d')
_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"?')
_parse = json.JSONDecoder(strict=False).raw_decode


def recognises(head: bytes) -> bool:
    return True


def events(file: BufferedIOBase) -> Iterator[Event | None]:
    for event in _in_lines(file):
        if isinstance(event, Served):  # another program wrote it, and may have copied in what a caller sent
            event.tool, event.trip_id = tool_name(event.tool), trip_id(event.trip_id)
            event.error_type = (identifier(event.error_type[:65]) or "error") if event.error_type else None
        yield event


def _in_lines(file: BufferedIOBase) -> Iterator[Event | None]:
    for line in _whole_lines(file):
        if b"turnmeter" not in line:
            continue
        start = line.find(LINE_PREFIX)
        if start >= 0 and line.count(LINE_PREFIX) == 1 and (event := decode_line(line[start:])):
            yield event
        else:
            yield from _in_text(line.decode(errors="replace"), _DEEPEST_WRAPPING)


def _whole_lines(file: BufferedIOBase) -> Iterator[bytes]:
    """Docker cuts a long line into records, of which only the last ends in a newline."""
    pieces: dict[str, str] = {}
    while line := file.readline(2 * LONGEST_LINE):
        if line.startswith(b'{"log":') and (record := _docker_record(line)):
            text = pieces.pop(record.stream, "") + record.log
            if text.endswith("\n") or len(text) > LONGEST_LINE:
                yield text.encode()
            else:
                pieces[record.stream] = text
        else:
            yield line
    yield from map(str.encode, pieces.values())


class _DockerRecord(msgspec.Struct):
    log: str
    stream: str


def _docker_record(line: bytes) -> _DockerRecord | None:
    try:
        return msgspec.json.decode(line, type=_DockerRecord)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None


def _in_text(text: str, depth: int) -> Iterator[Event | None]:
    if _MARK.search(text):
        yield from _in_objects(text)
    elif _QUOTED_MARK.search(text):
        for quoted in _STRING.finditer(text):
            if _QUOTED_MARK.search(quoted[0]):
                try:
                    yield from _in_text(_parse(quoted[0])[0], depth - 1) if depth else [None]
                except ValueError:
                    yield None


def _in_objects(text: str) -> Iterator[Event | None]:
    """A collector may have parsed the line, then nested it, reordered it or added keys of its own."""
    position = 0
    for _ in range(_MOST_TRIES):
        while mark := _MARK.search(text, position):
            found, position = _around(text, position, mark.start())
            yield from found or [None]
            if not found:
                break
        else:
            return


def _around(text: str, position: int, mark: int) -> tuple[list[Event | None], int]:
    """The events in the object that holds the mark, and where to go on from."""
    for start in (text.rfind("{", position, mark), text.find("{", position, mark)):
        try:
            value, end = _parse(text, max(start, position))
            if end > mark and (found := list(_in_value(value))):
                return found, end
        except (ValueError, RecursionError):
            continue
    return [], mark + 1


def _in_value(value: object) -> Iterator[Event | None]:
    if isinstance(value, dict) and isinstance(value.get("turnmeter"), int):
        if value.get("type") == "served":
            value = _respelled(value)
        yield decode_line(json.dumps({"turnmeter": None} | value, separators=(",", ":")).encode())
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _in_value(inner)


def _respelled(served: dict[str, Any]) -> dict[str, Any]:
    """A line written by hand, with the time, the class or the numbers as another language spells them."""
    served = {key: value for key, value in served.items() if value is not None}
    if isinstance(traffic := served.get("traffic"), str):
        served["traffic"] = re.sub("[ -]", "_", traffic.lower())
    for key in served.keys() & _NUMBERS.keys():
        with suppress(msgspec.ValidationError):
            served[key] = msgspec.convert(served[key], _NUMBERS[key], strict=False)
    started = served.get("started_at")
    if isinstance(started, str):
        with suppress(ValueError):
            moment = datetime.fromisoformat(started)
            served["started_at"] = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    elif isinstance(started, float) and started > _EARLIEST_IN_MS:
        served["started_at"] = started / 1000
    return served
