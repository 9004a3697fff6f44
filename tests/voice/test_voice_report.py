"""How a caller's waits are reported."""

import pytest
from support.events import T0, call, event, text, values, write

from turnmeter import analysis
from turnmeter.events.voice import VoiceLatency
from turnmeter.store import Filter, Grouping, Store


def spoken(number, duration_ms, **fields):
    turn = {"turn_id": f"t{number}", "turn_name": "answer", "agent": "desk"}
    return call(10 * number + 1, **turn), event(VoiceLatency, 10 * number, duration_ms=duration_ms, **turn, **fields)


def latency(filter=None, grouping=None):
    with Store.open(filter, grouping) as store:
        report = analysis.report(store, ["latency"])
    return report, {table.name: table.rows for table in report.tables}


def receipt(turn_id):
    with Store.open() as store:
        return " ".join(text(analysis.receipt(store, turn_id)).split())


@pytest.fixture
def three_turns():
    write(
        *spoken(1, 400.0, end_of_turn_ms=100.0, model_ms=300.0),
        *spoken(2, 600.0, model_ms=350.0),
        *spoken(3, 2000.0, end_of_turn_ms=100.0, model_ms=500.0, tools_ms=1300.0),
    )


def test_the_stages_and_the_rest_add_up_and_an_untold_stage_is_not_zero(three_turns):
    assert values("SELECT end_of_turn_ms, tools_ms, rest_ms FROM voice_latencies ORDER BY started_at") == [
        (100, None, 0),
        (None, None, 250),
        (100, 1300, 100),
    ]
    _, tables = latency()
    [waits] = tables["voice_latency"]
    assert [waits[key] for key in ("turns", "max_ms", "median_ms", "over_budget")] == [3, 2000, 600, 1]
    assert [
        (row["stage"], row["turns"], row["median_ms"], row["longest_wait_ms"]) for row in tables["voice_stages"]
    ] == [
        ("end of turn", 2, 100, 100),
        ("model", 3, 350, 500),
        ("tools", 1, 1300, 1300),
        ("the rest", 3, 100, 100),
    ]
    assert sum(row["share"] for row in tables["voice_stages"]) == pytest.approx(1, abs=1e-5)


def test_a_slow_tail_is_blamed_on_its_largest_stage(three_turns):
    [finding] = latency()[0].findings
    assert (finding.rule, finding.time_ms, finding.turn_ids) == ("slow_voice", 1200, ["t3"])
    assert "tools took 65%" in finding.evidence


def test_a_receipt_has_its_own_wait(three_turns):
    assert "voice: end of turn 100 ms model 500 ms tools 1.3 s the rest 100 ms" in receipt("t3")
    assert "came 2.0 s after the end of speech, which is over the budget of 300 to 800 ms" in receipt("t3")
    assert "came 400 ms after the end of speech." in receipt("t1")


@pytest.mark.parametrize(("by", "group"), [("agent", "desk"), ("model", "m"), ("day", "2026-05-28")])
def test_waits_are_filtered_and_grouped_as_their_turns_are(three_turns, by, group):
    report, tables = latency(Filter(until=T0 + 30), Grouping(by))
    assert [(row["group_key"], row["turns"]) for row in tables["voice_latency"]] == [(group, 2)]
    assert not report.findings


def test_a_wait_that_was_timed_late_is_a_lower_bound():
    write(*spoken(1, 400.0, from_detection=True))
    assert ">=400 ms" in text(latency()[0])
    assert ">=400 ms" in receipt("t1")


def test_a_text_agent_has_no_voice_tables():
    write(call())
    assert not any(name.startswith("voice") for name in latency()[1])
