"""Times as people type them."""

import time

import pytest

from turnmeter.errors import TurnmeterError
from turnmeter.report import figure
from turnmeter.store.filter import parse_moment


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("2026-03-01 14:30:05 UTC", "2026-03-01 14:30:05"),
        (" 2026-03-01t14:30z ", "2026-03-01 14:30:00"),
        ("2026-03-01T14:30+02:00", "2026-03-01 12:30:00"),
        ("2026-03-01 utc", "2026-03-01 00:00:00"),
        ("999999999w", "1970-01-01 00:00:00"),
        ("9" * 400 + "d", "1970-01-01 00:00:00"),
        ("0001-01-01T00:00+12:00", "1970-01-01 00:00:00"),
        ("9999-12-31T23:59-12:00", "9999-12-31 23:59:59"),
    ],
    ids=lambda text: text[:25],
)
def test_a_time_is_one_that_a_page_can_print(typed, meant):
    assert figure(parse_moment(typed), "time") == meant


@pytest.mark.parametrize(("typed", "age_s"), [("now", 0), ("Now", 0), ("2h", 7200), ("1.5 d", 129_600)])
def test_an_age_counts_back_from_now(typed, age_s):
    before, moment = time.time(), parse_moment(typed)
    assert before - age_s <= moment <= time.time() - age_s


def test_anything_else_is_refused_with_the_forms_that_work():
    with pytest.raises(TurnmeterError, match=r"'soon' is not a date .* or now"):
        parse_moment("soon")
