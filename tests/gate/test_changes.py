"""`compare` on periods, and its split of a change in the bill."""

import json
from datetime import UTC, datetime

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import turnmeter
from support.events import call, write

from turnmeter.analysis.comparison import compare
from turnmeter.events.calls import Usage
from turnmeter.store import Store

DAY = 86_400
MARCH = datetime(2026, 3, 1, tzinfo=UTC).timestamp() - call().started_at


def calls(side, count=4, model="gpt-4o", sent=2000, read=0, wrote=100, at=0, **fields):
    usage = Usage(input_tokens=sent, cache_read_tokens=read, output_tokens=wrote)
    fields = {"run_id": side, "model": model, "usage": usage} | fields
    return [call(at + n, turn_id=f"{side}-{at}-{fields.get('agent')}-{n}", **fields) for n in range(count)]


def cost_usd(store, run):
    return store.query(f"SELECT coalesce(sum(cost_usd), 0) AS usd FROM calls WHERE run_id = '{run}'")[0]["usd"]


@pytest.mark.parametrize(
    ("cause", "after"),
    [
        ("volume", {"count": 9}),
        ("model", {"model": "gpt-4o-mini"}),
        ("cache", {"read": 1500}),
        ("context", {"sent": 9000}),
        ("output", {"wrote": 900}),
    ],
)
def test_one_cause_gets_the_whole_change(cause, after):
    write(*calls("a"), *calls("b", **after))
    with Store.open() as store:
        change, parts = cost_usd(store, "b") - cost_usd(store, "a"), compare(store, "a", "b").figures["change_usd"]
    assert change
    assert parts == pytest.approx(dict.fromkeys(parts, 0) | {cause: change}, abs=1e-8)


SIDE = st.fixed_dictionaries(
    {
        "count": st.integers(1, 5),
        "model": st.sampled_from(["gpt-4o", "gpt-4o-mini", "unpriced"]),
        "sent": st.sampled_from([0, 2000, 7000]),
        "wrote": st.sampled_from([0, 100]),
        "agent": st.sampled_from([None, "critic"]),
        "reported_cost_usd": st.sampled_from([None, 0.0, 0.25]),
    }
)


@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(before=SIDE, after=SIDE, names=st.uuids())
def test_the_parts_add_up_to_the_change(before, after, names):
    a, b = f"a{names.hex}", f"b{names.hex}"
    write(*calls(a, **before), *calls(a, at=50), *calls(b, **after), *calls(b, at=50, read=500))
    with Store.open() as store:
        parts = compare(store, a, b).figures["change_usd"]
        assert sum(parts.values()) == pytest.approx(cost_usd(store, b) - cost_usd(store, a), abs=1e-8)


def test_two_weeks_name_the_agent_that_moved_and_the_day_it_began():
    for day in range(14):
        at = MARCH + day * DAY
        write(*calls("r", at=at, agent="writer"), *calls("r", at=at, agent="critic", sent=9000 if day >= 9 else 2000))
    weeks = "2026-03-01..2026-03-08", "2026-03-08..2026-03-15"
    report = json.loads(turnmeter("compare", *weeks, "--json").stdout)
    assert report["change_usd"]["context"] == pytest.approx(5 * 4 * 7000 * 2.5e-6)
    assert (
        report["tables"]["change"]["note"]
        == "Agent critic moved most: +$0.3500. The change began around 2026-03-10 UTC."
    )
    assert "8 turns" in turnmeter("compare", "2026-03-09", "2026-3-10").stdout


@pytest.mark.parametrize(("side", "said"), [("2026-02-30", "is not a day"), ("2026-03-02..2026-03-02", "is empty")])
def test_a_period_that_is_none_is_refused(side, said):
    write(*calls("a"))
    assert said in turnmeter("compare", side, "a", status=2).stderr
