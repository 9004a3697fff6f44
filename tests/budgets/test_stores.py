"""The two stores give the same answers, and `standings` lists what they hold."""

import random
import time
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path

import pytest
from msgspec import json

from turnmeter.budgets import Budget
from turnmeter.budgets.amounts import NO_CEILING, NOTHING, plus
from turnmeter.budgets.keys import Key, period_of
from turnmeter.budgets.standings import reset, standings
from turnmeter.budgets.store import Entry, open_store

OPEN = (NO_CEILING,) * 3


def entry(key, spent, *budgets):
    stated = json.encode(budgets).decode()
    return Entry(json.encode(key).decode(), "a", stated, 0, time.time(), spent, spent, NOTHING, OPEN, NOTHING, NOTHING)


def test_sqlite_and_redis_answer_random_entries_alike(redis_server, data_dir):
    stores, rng = [open_store(None, data_dir), open_store(redis_server.url, data_dir)], random.Random(0)
    totals, grants = defaultdict(lambda: NOTHING), []

    def amount(most):
        return rng.choice([NOTHING, (0, rng.randrange(most), rng.randrange(most) * 10**11)])

    for step in range(400):
        holder, entries = rng.choice("abc"), []
        for key in rng.sample(["x", "y", "'; {z} \0 é"], rng.randint(1, 3)):
            totals[key, holder] = total = plus(totals[key, holder], added := amount(5))
            ceilings = rng.choice([OPEN, (step // 2, step + 30, (step + 30) * 10**11)])
            entries.append(Entry(key, holder, "[]", 60, 1.5, added, total, amount(50), ceilings, (1, 0, 0), amount(9)))
        answers = [store.post(entries) for store in stores]
        ours, theirs = (
            (granted, [(each.spent, each.began, [hold[:2] for hold in each.holds]) for each in balances])
            for granted, balances in answers
        )
        assert ours == theirs
        grants.append(granted := ours[0])
        for each in entries if granted else ():
            totals[each.key, holder] = plus(each.total, each.charge)
    assert 50 < sum(grants) < 350


def test_redis_counts_an_entry_that_is_sent_twice_once(redis_server, data_dir):
    store, sent = open_store(redis_server.url, data_dir), entry(Key("all", ""), (2, 30, 400))
    assert [store.post([sent])[1][0].spent for _ in range(2)] == [(2, 30, 400)] * 2


def test_standings_list_the_present_window_with_the_most_used_first(each_store, data_dir):
    Path("turnmeter.toml").write_text('[[budgets]]\nper = "all"\nmax_calls = 9')
    budget, today = Budget(per="label:tenant", window="day", max_usd=20), period_of("day", time.time())
    keys = [Key("label:tenant", name, "day", day) for name, day in (("a", today), ("b", today), ("c", today - 86_400))]
    open_store(each_store and each_store.url, data_dir).post(
        [entry(key, (1, 9, usd * 10**9), budget) for key, usd in zip(keys, (5, 21, 1), strict=True)]
    )
    listed = [(each.value, each.limit, each.spent, each.left, each.resets_at) for each in standings()]
    assert listed == [
        ("b", "usd", 21, 0, today + 86_400),
        ("a", "usd", 5, 15, today + 86_400),
        ("", "calls", 0, 9, None),
    ]
    reset({keys[1]})
    assert {each.value: each.spent for each in standings()} == {"a": 5, "b": 0, "": 0}


def test_listing_creates_nothing(data_dir):
    assert (standings(), data_dir.exists()) == ([], False)


@pytest.mark.parametrize(
    ("window", "at", "begins", "ends"),
    [
        ("hour", "2028-02-29T23:59:59", "2028-02-29T23:00", "2028-03-01"),
        ("day", "2028-02-29T00:00:00", "2028-02-29", "2028-03-01"),
        ("month", "2028-02-29T23:59:59", "2028-02-01", "2028-03-01"),
        ("month", "2027-12-31T12:00:00", "2027-12-01", "2028-01-01"),
    ],
)
def test_windows_follow_the_calendar_in_utc(window, at, begins, ends):
    at, begins, ends = (datetime.fromisoformat(each).replace(tzinfo=UTC).timestamp() for each in (at, begins, ends))
    assert (period := period_of(window, at), Key("all", "", window, period).resets_at()) == (begins, ends)
