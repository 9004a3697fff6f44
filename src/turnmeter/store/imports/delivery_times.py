"""Times as people and spreadsheets write them. One with no zone is in UTC."""

import re
import warnings
from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime

_NUMBER = re.compile(r"\d+(?:[.,]\d+)?(?:[eE]\+?\d+)?")
_DAY_AND_MONTH = re.compile(r"(?<![\d:/.-])(\d\d?)([/.-]) ?(\d\d?)\2 ?(?:\d{4}|\d\d)(?!\d)")
_NAMED_UTC = re.compile(r"(?:UTC|GMT) ?(?=[+-]\d)")  # dateutil would read GMT+2 as two hours behind
_SPREADSHEET_DAYS, _SPREADSHEET_EPOCH_DAYS = range(36_526, 73_051), 25_569  # the years 2000 to 2099
_EARLIEST_S, _LATEST_S = 1e8, 1e10


class Times:
    """Reads one file's times. A date that can be read only one way round settles the order for the others."""

    def __init__(self, texts: Collection[str]) -> None:
        dates = [(int(date[1]), int(date[3])) for date in map(_DAY_AND_MONTH.search, texts) if date]
        self._orders = {first > 12 for first, second in dates if max(first, second) > 12}

    def seconds(self, text: str) -> float:
        """Since the Unix epoch. Raises `ValueError`, with words to follow the name of the column."""
        if _NUMBER.fullmatch(text) and not (len(text) in (8, 14) and text.startswith("20") and text.isdigit()):
            return _from_number(float(text.replace(",", ".")))
        try:
            moment = datetime.fromisoformat(text)
        except ValueError:
            moment = self._parse(text)
        seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        if not _EARLIEST_S <= seconds < _LATEST_S:
            raise ValueError("is too far from the present. Leave the cell empty if there is no time.")
        return seconds

    def _parse(self, text: str) -> datetime:
        from dateutil import parser

        day_first = False
        if date := _DAY_AND_MONTH.search(text):
            day_first = self._orders == {True} or (not self._orders and date[2] == ".")
            if len(self._orders) > 1 or not (self._orders or day_first or int(date[1]) == int(date[3])):
                raise ValueError(
                    f"is ambiguous: {date[0]} may give the day or the month first. Write it as YYYY-MM-DD."
                )
        with suppress(ValueError, ArithmeticError, Warning), warnings.catch_warnings(action="error"):
            text = _NAMED_UTC.sub("", text)
            moment = parser.parse(text, default=datetime(1, 1, 1), dayfirst=day_first)
            # What the text leaves out comes from the default, so another default shows that something is missing.
            if date or moment == parser.parse(text, default=datetime(3, 3, 3)):
                return moment
        raise ValueError(
            "is not a date and time. Write it as 2026-03-01 14:30:00, with an offset such as +02:00 or none."
        )


def _from_number(number: float) -> float:
    if _SPREADSHEET_DAYS.start <= number < _SPREADSHEET_DAYS.stop:
        return round((number - _SPREADSHEET_EPOCH_DAYS) * 86_400, 3)
    for per_second in (1, 1e3, 1e6, 1e9):
        if _EARLIEST_S <= number / per_second < _LATEST_S:
            return number / per_second
    raise ValueError("is a number, but no time since 1970. Write it as 2026-03-01 14:30:00.")
