"""The rows of a delivery log, in CSV or JSON, by the names of their columns."""

import csv
import json
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from io import StringIO
from itertools import islice
from typing import Any

from turnmeter.errors import TurnmeterError

REQUIRED = ("message_id", "sender", "recipient")
_OPTIONAL = ("team", "run", "round", "kind", "chars", "state", "sent_at", "answered_at")
_COLUMNS = {name.replace("_", ""): name for name in REQUIRED + _OPTIONAL} | {"runid": "run"}
_SEPARATORS = ",;\t|"
_REMARKS = ("#", "//", "```")
_NEXT_VALUE = re.compile(r"(?:[\s,\[\]]++|(?:#|//|```).*+)*+(?=.)")
_OWN_EVENT = re.compile(r'"turnmeter"\s*:')
_parse = json.JSONDecoder(parse_constant=lambda _: None).raw_decode  # Python and pandas write NaN for no value
_MOST_TITLE_LINES = 50
_LONGEST_CELL = 2**28  # a log may hold each message's text, which is passed over

Cells = dict[str, str]


@lru_cache(maxsize=256)
def _column(heading: str) -> str | None:
    return _COLUMNS.get(re.sub(r"[\W_]", "", heading).lower())


def decoded(data: bytes, errors: str = "strict") -> str:
    return data.decode(json.detect_encoding(data), errors)


def _lines(text: str) -> StringIO:
    return StringIO(text, newline=None)


def _is_json(text: str) -> bool:
    return bool(re.match(r"(?:\s*+(?:#|//|```).*+){0,50}\s*+\[?\s*+\{", text))


def _header(text: str) -> tuple[int, str] | None:
    """The number of lines above the header, and its separator."""
    for number, line in enumerate(islice(_lines(text), _MOST_TITLE_LINES)):
        for separator in _SEPARATORS:
            if _are_ours(line[:4096].split(separator)):
                return number, separator
    return None


def _are_ours(headings: Iterable[str]) -> bool:
    """One required column may be missing, to be named later."""
    return len(set(REQUIRED).intersection(map(_column, headings))) >= len(REQUIRED) - 1


def is_log(head: str) -> bool:
    if not _is_json(head):
        return _header(head) is not None
    try:
        return not _OWN_EVENT.search(head) and _are_ours(next(_json_objects(head))[1])
    except (TurnmeterError, StopIteration):
        return False


def rows(text: str) -> Iterator[tuple[int, Cells]]:
    """Each row with its line number. Columns that we do not know are never read."""
    return _json_rows(text) if _is_json(text) else _csv_rows(text)


def _csv_rows(text: str) -> Iterator[tuple[int, Cells]]:
    above, separator = _header(text) or (0, ",")
    csv.field_size_limit(_LONGEST_CELL)
    reader = csv.reader(islice(_lines(text), above, None), delimiter=separator, skipinitialspace=True)
    header = next(reader)
    places = [(place, name) for place, name in enumerate(map(_column, header)) if name]
    names = [name for _, name in places]
    if missing := [name for name in REQUIRED if name not in names]:
        raise TurnmeterError(f"Line {above + 1}: a delivery log needs a column named {missing[0]}.")
    if twice := [name for name in names if names.count(name) > 1]:
        raise TurnmeterError(f"Line {above + 1}: two columns are named {twice[0]}. Remove one.")
    for cells in reader:
        line = above + reader.line_num
        if any(cell.strip() for cell in cells[len(header) :]):
            raise TurnmeterError(
                f"Line {line} has more cells than the header. Quote any cell that holds {separator!r}."
            )
        cells += [""] * (len(header) - len(cells))
        row = {name: cells[place].strip() for place, name in places}
        is_comment = cells[0].startswith(_REMARKS) and not any(cells[1:])
        if any(row.values()) and cells != header and not is_comment:
            yield line, row


def _json_rows(text: str) -> Iterator[tuple[int, Cells]]:
    for line, record in _json_objects(text):
        row = {name: value for key, value in record.items() if (name := _column(key))}
        recipients = row.get("recipient")
        for recipient in recipients if isinstance(recipients, list) else [recipients]:
            yield line, {name: _cell(value, name, line) for name, value in (row | {"recipient": recipient}).items()}


def _json_objects(text: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each object with its line number, whether they stand one after another or in an array."""
    text, line, start, end = _lines(text).read(), 1, 0, 0
    while found := _NEXT_VALUE.match(text, end):
        line, start = line + text.count("\n", start, found.end()), found.end()
        try:
            record, end = _parse(text, start)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise TurnmeterError(f"Line {line} is not a JSON object. A delivery log has one for each row.")
        yield line, record


def _cell(value: object, name: str, line: int) -> str:
    if isinstance(value, dict | list):
        raise TurnmeterError(f"Line {line}: {name} must be a text or a number.")
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value).strip().encode(errors="replace").decode()
