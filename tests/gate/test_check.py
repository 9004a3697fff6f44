import json
import re
import sys
from pathlib import Path

import pytest
from support import turnmeter
from support.events import PRICES, call, event, failed, turn, write

from turnmeter.events.turns import Breach, Gap


def check(*arguments, status):
    return turnmeter("check", *arguments, status=status)


@pytest.fixture
def three_calls():
    """330 tokens, $0.60 and two seconds; the critic made two of the calls, in a nested turn."""
    Path("turnmeter.toml").write_text(PRICES)
    nested = {"turn_id": "t2", "turn_name": "review", "outer_turn_ids": ("t1",), "agent": "critic"}
    write(call(0), call(0.5, **nested), call(1, **nested), turn(duration_ms=2000.0))


@pytest.mark.parametrize(("option", "spent"), [("calls", 3), ("tokens", 330), ("usd", 0.6), ("seconds", 2)])
def test_a_turn_may_reach_a_limit_but_not_pass_it(three_calls, option, spent):
    assert "Passed" in check(f"--max-{option}", spent, status=0).stdout
    over = json.loads(check(f"--max-{option}", spent - (0.01 if option == "usd" else 1), "--json", status=1).stdout)
    assert [(each["rule"], each["turn_ids"]) for each in over["findings"]] == [("over_budget", ["t1"])]


@pytest.mark.parametrize(
    ("covers", "max_calls", "status"),
    [
        ('turn = "rev*"', 2, 0),
        ('turn = "review"', 1, 1),
        ('agent = "critic"', 2, 0),
        ('agent = "critic"', 1, 1),
        ('turn = "typo"', 9, 2),
    ],
)
def test_the_settings_give_limits_by_turn_and_agent(three_calls, covers, max_calls, status):
    Path("turnmeter.toml").write_text(f"[[budgets]]\n{covers}\nmax_calls = {max_calls}")
    assert check(status=None).returncode == status


def test_only_the_latest_run_is_judged(three_calls):
    write(call(60, turn_id="t3", run_id="later"))
    assert "run later" in check("--max-calls", 1, status=0).stdout


def test_a_stopped_turn_fails_although_it_kept_to_its_budget():
    write(call(), event(Breach, turn_id="t1", limit="calls", allowed=1, spent=1, stopped=True))
    said = check("--max-calls", 1, "--max-tokens", 999, status=1).stdout
    assert "ran into max_calls=1" in said
    assert re.findall(r"(\w+) +max_\w+=\d+ +every turn", said) == ["stopped", "ok"]


def test_no_data_and_no_limit_never_pass(three_calls):
    assert "no budget" in check(status=2).stderr
    turnmeter("run", "--", sys.executable, "-c", "pass")
    assert "no model call" in check("--max-calls", 9, status=2).stderr
    assert "not observed" not in turnmeter("report").stdout


def test_an_empty_directory_never_passes():
    assert "Nothing is recorded" in check("--max-calls", 9, status=2).stderr


@pytest.mark.parametrize(
    ("events", "option"),
    [
        ([call(model="m-4.7")], "--max-usd"),
        ([call(tokens=None)], "--max-tokens"),
        ([call(), event(Gap, kind="not_observed", reason="grpc")], "--max-calls"),
    ],
)
def test_a_lower_bound_never_passes(events, option):
    write(*events)
    assert "Could not check" in check(option, 1000, status=2).stdout


def test_a_run_in_which_every_call_failed_never_passes():
    write(failed(0, 401), failed(1, 401))
    printed = check("--max-calls", 2, "--max-tokens", 1_234_567, status=2).stdout
    assert "Every call failed" in printed
    assert "max_tokens=1234567" in printed
    check("--max-calls", 1, status=1)
    write(call(2, turn_id="t2"))
    check("--max-calls", 2, status=0)
