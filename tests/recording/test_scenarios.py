"""Ordinary programs on the real libraries, unchanged, held against the server's own account."""

import json
import sys

import pytest
from support import scenarios, sql, turnmeter

LONGER = [name for name, (script, _) in scenarios.SCENARIOS.items() if len(script) > 2]


@pytest.mark.parametrize("name", scenarios.SCENARIOS)
def test_a_scenario_is_one_turn_with_the_servers_count_and_causes(name):
    done = turnmeter("run", "--", sys.executable, scenarios.__file__, name)
    truth = json.loads(done.stdout.splitlines()[-1])
    if name.startswith("google"):  # nothing on the wire says that its SDK retried
        truth["causes"] = [cause.replace("transport_retry", "resend") for cause in truth["causes"]]
    calls = sql("SELECT turn_id, n, cause FROM calls ORDER BY n")
    assert [(call["n"], call["cause"]) for call in calls] == list(enumerate(truth["causes"], 1))
    assert len({call["turn_id"] for call in calls}) == 1
    assert f"1 turn   {truth['requests']} calls" in done.stderr
    assert "[hook_" not in done.stderr
    assert "[internal_error]" not in done.stderr


@pytest.mark.parametrize("name", LONGER)
def test_a_cap_of_two_holds_a_longer_scenario_to_two_requests_and_a_visible_failure(name):
    done = turnmeter("run", "--max-calls", 2, "--", sys.executable, scenarios.__file__, name, status=1)
    assert json.loads(done.stdout.splitlines()[-1])["requests"] == 2
    # litellm leaves an event loop open, which Python may complain of as it exits.
    printed = done.stderr.partition("Exception ignored in: <function BaseEventLoop.__del__")[0]
    last_traceback = printed.rpartition("Traceback (most recent call last)")[2]
    assert "\nturnmeter.budgets.BudgetExceeded: " in last_traceback
