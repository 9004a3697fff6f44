"""A finding leads to its worst turn, and no way for a turn to go wrong passes in silence."""

from pathlib import Path

from support.cache import read_report
from support.events import PRICES, call, failed, turn, write


def test_repeats_lead_to_the_turn_with_the_most_and_then_the_costliest():
    Path("turnmeter.toml").write_text(PRICES)
    for turn_id, times, size in (("a", 1, 100), ("b", 3, 100), ("c", 1, 900), ("z", 1, 200)):
        retry = {"cause": "transport_retry", "provoked_by": "429", "wait_ms": 1000.0 - size}
        write(
            failed(0, 429, turn_id=turn_id),
            *(call(1 + n, turn_id=turn_id, **retry) for n in range(times)),
            *(call(5 + n, (size, 10), turn_id=turn_id, cause="reask") for n in range(times)),
        )
    findings = read_report("calls")[0]
    assert findings["reask"].turn_ids == ["b", "c", "z", "a"]
    assert findings["retry"].turn_ids == ["b", "a", "z", "c"]
    assert findings["retry"].saving_usd == 0


def test_what_a_timeout_cost_is_unknown():
    write(failed(0, None, error_type="ReadTimeout"), call(1, cause="transport_retry", provoked_by="ReadTimeout"))
    assert read_report("calls")[0]["retry"].saving_usd is None


def test_turns_that_raised_are_a_finding_though_their_calls_went_well():
    for n in range(12):
        own = {"turn_id": f"t{n}", "labels": {"tenant": "acme" if n < 10 else "well"}}
        write(call(n, **own), turn(n, error_type="KeyError" if n < 10 else None, **own))
    found = read_report("stops", labels={"tenant": "acme"})[0]["raised"]
    assert (found.title, found.turn_ids[0]) == ("10 turns raised an exception", "t9")
    assert "KeyError" in found.evidence
    assert not read_report("stops", labels={"tenant": "well"})[0]
