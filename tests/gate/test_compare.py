import json
import random
from pathlib import Path

import pytest
from support import turnmeter
from support.events import PRICES, call, event, failed, turn, write

from turnmeter.events.turns import Gap
from turnmeter.intervals import difference_margin, t_critical


def run(name, at, tokens, **fields):
    return [call(at + n, (count, 10), turn_id=f"{name}{n}", run_id=name, **fields) for n, count in enumerate(tokens)]


def verdicts(*arguments):
    rows = json.loads(turnmeter("compare", *arguments, "--json").stdout)["tables"]["comparison"]["rows"]
    return {row["figure"]: row["verdict"] for row in rows}


@pytest.fixture(autouse=True)
def prices(data_dir):
    Path("turnmeter.toml").write_text(PRICES)


def test_a_difference_is_real_only_when_its_interval_says_so():
    write(*run("a", 0, [90, 100, 110, 100]), *run("b", 10, [80, 100, 140, 120]), *run("c", 20, [190, 200, 210, 200]))
    assert verdicts("a", "b")["input_tokens"] == "not clear"
    assert verdicts("c", "a")["cost_usd"] == "lower"
    assert verdicts() == {
        "calls": "same",
        "input_tokens": "higher",
        "output_tokens": "same",
        "cost_usd": "higher",
        "duration_ms": "same",
    }
    turnmeter("compare", "--fail-if-worse", status=1)
    turnmeter("compare", "a", "b", "--fail-if-worse", status=0)


def test_too_few_turns_and_unknown_figures_are_not_compared():
    write(*run("a", 0, [100]), *run("b", 10, [900] * 3), *run("c", 20, [900] * 3, model="unpriced"))
    assert verdicts("a", "b")["input_tokens"] == "too few turns"
    assert verdicts("b", "c")["cost_usd"] == "unknown"
    assert "No clear difference; cost unknown" in turnmeter("compare", "--fail-if-worse", status=2).stdout
    assert "No turn is recorded for 'd'" in turnmeter("compare", "a", "d", status=2).stderr


def test_turns_that_fail_are_no_saving():
    failures = [failed(20 + n, 401, turn_id=f"f{n}", run_id="b") for n in range(9)]
    write(*run("a", 0, [100] * 9), *run("b", 10, [100]), *failures)
    assert verdicts().items() >= {"cost_usd": "lower", "failed": "higher"}.items()
    turnmeter("compare", "--fail-if-worse", status=1)


def test_two_runs_with_no_answer_never_pass():
    write(*(failed(n, 401, turn_id=f"t{n}", run_id="ab"[n // 3]) for n in range(6)))
    assert "Every call of b failed" in turnmeter("compare", "--fail-if-worse", status=2).stdout


def test_a_side_that_lost_events_never_passes():
    write(*(each for at, name in enumerate("abc") for each in run(name, at * 10, [100] * 3, labels={"v": name})))
    write(event(Gap, 25, run_id="c", kind="lost", reason="disk_full"))
    assert "Events of c were lost" in turnmeter("compare", "--fail-if-worse", "--markdown", status=2).stdout
    turnmeter("compare", "v=a", "v=b", "--fail-if-worse", status=0)


def test_sides_that_hold_the_same_turns_never_pass():
    for outer in "xyz":
        nested = {"outer_turn_ids": (outer,)}
        write(*(call(0, (size, 1), turn_id=f"{outer}{size}", labels={"v": f"{size}"}, **nested) for size in (1, 900)))
    assert "on both sides" in turnmeter("compare", "v=1", "v=900", "--fail-if-worse", status=2).stdout


def test_a_run_that_crashed_before_its_first_call_is_still_the_latest():
    write(*run("a", 0, [100] * 3), *run("b", 10, [100] * 3), turn(20, run_id="c", error_type="KeyError"))
    assert "No turn is recorded for 'c'" in turnmeter("compare", "--fail-if-worse", status=2).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["v=old", "v=new", "--label", "v=old"], "leaves out v=new"),
        (["a", "b", "--run", "a"], "leaves out b"),
        (["9999-12-31", "a"], "is not a day"),
    ],
)
def test_a_side_that_cannot_be_selected_is_refused(arguments, message):
    write(*run("a", 0, [100] * 3, labels={"v": "old"}), *run("b", 10, [150] * 3, labels={"v": "new"}))
    assert message in turnmeter("compare", *arguments, status=2).stderr


def test_labels_are_compared_and_stay_text_in_markdown():
    odd = "<b>|@team"
    write(*run("a", 0, [100] * 3, labels={"v": "old"}), *run("b", 10, [150] * 3, labels={"v": odd}))
    printed = turnmeter("compare", "v=old", f"v={odd}", "--markdown").stdout
    assert "| tokens in | 100 | 150 | +50% | +50 to +50 | higher |" in printed
    assert r"v=\<b\>\|@&#8203;team" in printed
    assert max(map(len, turnmeter("compare", "v=old", f"v={odd}").stdout.splitlines())) <= 80


@pytest.mark.parametrize(("degrees", "tabled"), [(1, 12.706), (5, 2.571), (10, 2.228), (30, 2.042), (1e6, 1.960)])
def test_the_critical_value_matches_the_tables(degrees, tabled):
    assert t_critical(degrees) == pytest.approx(tabled, abs=0.003)


def test_equal_populations_differ_about_one_time_in_twenty():
    from statistics import mean, variance

    rng, real = random.Random(0), 0
    for _ in range(1000):
        one, other = ([rng.gauss(100, spread) for _ in range(size)] for size, spread in ((6, 30), (15, 10)))
        real += abs(mean(one) - mean(other)) > difference_margin((6, variance(one)), (15, variance(other)))
    assert 30 <= real <= 70
