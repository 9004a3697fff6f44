from pathlib import Path

import pytest
from support.events import PRICES, call, event, failed, text, turn, write

from turnmeter import analysis
from turnmeter.events.calls import ToolResult
from turnmeter.events.turns import Breach, Gap, Rejection
from turnmeter.store import Filter, Store


@pytest.fixture(autouse=True)
def _prices(data_dir):
    Path("turnmeter.toml").write_text(PRICES)


def report(*events, **filter):
    write(*events)
    with Store.open(Filter(**filter)) as store:
        return analysis.report(store)


def findings(*events, **filter):
    return {finding.rule: finding for finding in report(*events, **filter).findings}


def healthy(turns):
    for number in range(turns):
        at, where = 100 + 10 * number, {"turn_id": f"h{number}"}
        yield call(at, tool_calls=("search",), **where)
        yield call(at + 1, cause="tool_result", tool_results=(ToolResult(tool="search", chars=9),), **where)
        yield turn(at, duration_ms=2000.0, **where)


def steps(count, repeats):
    for number in range(count):
        result = ToolResult(tool="status", chars=9, repeats=number if repeats else 0)
        yield call(number, cause="tool_result", tool_results=(result,))


def test_a_healthy_run_has_none_even_with_a_rare_retry():
    retry = call(1, cause="transport_retry", layer="openai", provoked_by="500", wait_ms=500.0)
    found = report(*healthy(100), failed(), retry, turn())
    assert (found.findings, found.notes) == ([], [])


@pytest.mark.parametrize("last_is_valid", [True, False])
def test_rejected_answers_stay_on_the_bill(last_is_valid):
    again = {"cause": "reask", "layer": "instructor"}
    end = turn(error_type=None if last_is_valid else "InstructorRetryException")
    found = report(call(0, (100, 10)), call(1, (130, 10), **again), call(2, (160, 10), **again), end)
    [finding] = [each for each in found.findings if each.rule != "raised"]
    assert found.summary[0] == "390 tokens in, 30 out"
    assert "2 rejected answers used 230 tokens in, 20 out" in finding.evidence
    assert "inferred" in finding.evidence
    assert "instructor's max_retries" in finding.fix
    assert (finding.cost_usd, finding.turn_ids) == (0.49, ["t1"])


@pytest.mark.parametrize(
    ("rounds", "title"), [((3, 3, 3), ": 3 x 3"), ((3,) * 4, ": 4 x 3"), ((3, 1, 1), ": up to 3 x 3")]
)
def test_stacked_layers_are_shown_as_a_product(rounds, title):
    causes = [cause for tries in rounds for cause in ["resend", *["transport_retry"] * (tries - 1)]]
    layers = {"resend": "langchain.with_retry", "transport_retry": "openai"}
    repeats = [
        failed(at, cause=cause, layer=layers[cause], provoked_by="500") for at, cause in enumerate(causes[1:], 1)
    ]
    found = findings(failed(), *repeats, turn(error_type="InternalServerError"))
    assert found.keys() == {"stacked_retries", "failed_turn"}
    assert found["stacked_retries"].title.endswith(title)
    assert f"sent {sum(rounds)} times" in found["stacked_retries"].evidence
    assert "max_retries on the openai client or stop_after_attempt" in found["stacked_retries"].fix


def test_retries_of_separate_requests_are_not_stacked():
    first = failed(0), call(1, cause="transport_retry", layer="openai", provoked_by="429")
    second = failed(2, cause="tool_result"), call(3, cause="resend", layer="tenacity", provoked_by="500")
    assert [finding.rule for finding in report(*first, *second).findings] == ["retry", "retry"]


def test_a_loop_is_not_a_runaway_context():
    found = findings(*healthy(9), *steps(30, repeats=True))
    assert found.keys() == {"loop"}
    assert "status" in found["loop"].evidence
    assert "30 times" in found["loop"].evidence


@pytest.mark.parametrize(("count", "rules"), [(12, set()), (30, {"long_turn"})])
def test_polling_that_progresses_is_not_a_loop(count, rules):
    assert findings(*healthy(9), *steps(count, repeats=False)).keys() == rules


@pytest.mark.parametrize(("name", "tokens", "rules"), [("answer", 1090, 1), ("answer", 1000, 0), ("other", 9000, 0)])
def test_a_runaway_context_is_ten_times_the_usual_for_its_kind(name, tokens, rules):
    found = findings(*healthy(9), *(call(at, (tokens, 10), turn_name=name) for at in range(2)))
    assert [(rule, finding.turn_ids) for rule, finding in found.items()] == [("runaway_context", ["t1"])] * rules


def test_a_turn_that_returns_after_a_failed_last_call_is_counted_once():
    inner = {"turn_id": "inner", "outer_turn_ids": ("t1",)}
    found = findings(call(), failed(1, **inner), turn(1, **inner), turn())
    assert found.keys() == {"swallowed_failure"}
    assert found["swallowed_failure"].turn_ids == ["inner"]
    assert "500 server_error" in found["swallowed_failure"].evidence


def test_a_filter_that_hides_the_recovery_does_not_make_a_failure():
    assert findings(failed(), call(1, model="other", cause="fallback"), turn(), model="m") == {}


def test_a_running_turn_has_not_failed():
    assert findings(failed()) == {}


def test_a_stream_without_usage_gives_a_lower_bound_an_estimate_and_the_option():
    found = report(call(), call(1, None, stream=True, new_input_chars=400, reply_chars=40))
    assert found.title.endswith(">=$0.2000")
    assert found.summary[0] == ">=100 tokens in, >=10 out"
    assert "Estimated from sizes" in found.notes[0]
    assert "100 tokens in and 10 out, or $0.2000" in found.notes[0]
    assert "include_usage" in found.findings[0].fix


def test_budgets_rejections_gaps_and_caps_each_have_a_finding():
    found = findings(
        call(stop_reason="length", max_output_tokens=256),
        failed(1, 200, error_type="stream_cut"),
        event(Breach, turn_id="t1", limit="calls", allowed=2, spent=2, stopped=True),
        event(Rejection, turn_id="t1", error_type="ValidationError", fields=("age",), gave_up=True),
        event(Gap, kind="lost", reason="disk_full", count=7),
        event(Gap, kind="not_observed", reason="litellm_rust"),
        turn(error_type="BudgetExceeded"),
    )
    assert {rule: finding.title for rule, finding in found.items()} == {
        "budget": "A budget of 2 calls stopped 1 turn",
        "truncated": "The output cap cut 1 answer short",
        "stream_cut": "1 stream broke off before the end",
        "rejection": "turnmeter.retry rejected 1 attempt",
        "lost_events": "7 events could not be recorded or read",
        "not_observed": "Some model traffic was not observed",
    }
    assert "256" in found["truncated"].evidence


def test_the_largest_stake_comes_first():
    cheap, dear = call(1, cause="reask"), call(2, (5000, 10), stop_reason="length")
    assert list(findings(call(), cheap, dear)) == ["truncated", "reask"]


def test_a_stake_that_lacks_a_calls_cost_is_a_lower_bound():
    found = report(call(), call(1, tokens=None), failed(2), turn())
    assert "although the last call failed (>=$0.2000)" in text(found)


def test_a_gap_in_the_record_comes_before_any_stake():
    found = findings(call(stop_reason="length"), event(Gap, kind="lost", reason="disk_full"))
    assert list(found) == ["lost_events", "truncated"]


@pytest.mark.parametrize("runaways", [50, 51])
def test_every_runaway_counts_though_roll_ups_keep_only_the_largest_turns(runaways):
    write(*(call(n, (100 if n < 200 else 9000 + n, 10), turn_id=f"t{n}") for n in range(200 + runaways)))
    with Store.open() as store:
        [found] = analysis.report(store, ["calls"]).findings
    assert found.title == f"The context ran away in {runaways} turns"
