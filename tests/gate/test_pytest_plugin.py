import subprocess
import sys
from pathlib import Path

import pytest
from support import sql, turnmeter
from support.events import call, write
from support.provider import Raw, sse

TESTS = """
import contextlib, sys, pytest, urllib3

def call(model="gpt-4o-mini", stream=False):
    body = {"model": model, "stream": stream, "messages": [{"role": "user", "content": "hi"}]}
    urllib3.request("POST", URL + "/v1/chat/completions", json=body)

@pytest.fixture
def anyio_backend():
    return "asyncio"

@pytest.fixture
async def event_loop_started_earlier():
    yield

@pytest.mark.turn_budget(max_calls=2)
def test_within():
    call(), call()

@pytest.mark.turn_budget(max_calls=1)
def test_swallows():
    for _ in range(3):
        with contextlib.suppress(Exception):
            call()

@pytest.mark.anyio
@pytest.mark.turn_budget(max_calls=1)
async def test_async(event_loop_started_earlier):
    call(), call()

def test_fixture(model_calls):
    call()
    assert [(each.cause, each.usage.input_tokens) for each in model_calls] == [("first", 100)]

def test_unasked():
    call()

def test_nothing_is_loaded():
    assert [name for name in sys.modules if name.startswith("turnmeter.")] == ["turnmeter.pytest_plugin"]
"""


@pytest.fixture
def run_pytest(provider):
    def run(*arguments, more=""):
        Path("test_it.py").write_text(f"URL = {provider.url!r}\n{TESTS}{more}")
        command = [sys.executable, "-m", "pytest", "-p", "no:langsmith_plugin", "-rf", "--strict-markers", *arguments]
        return subprocess.run(command, capture_output=True, text=True).stdout

    return run


@pytest.mark.parametrize("workers", ["0", "2"])
def test_the_marker_the_fixture_and_the_summary(run_pytest, provider, workers):
    printed = run_pytest("-n", workers, "-k", "not loaded")
    assert "2 failed, 3 passed" in printed
    assert "FAILED test_it.py::test_swallows - turnmeter.budgets.BudgetExceeded" in printed
    assert "    2        0        220  test_it.py::test_within" in printed
    assert "    5        0        550  all 4 that called a model" in printed
    assert len(provider.requests) == 6
    [recorded] = sql("SELECT count(*) AS calls, min(run_id) AS run, max(run_id) AS same FROM calls")
    assert recorded["calls"] == 5
    assert f"--run {recorded['run']}" in printed
    assert recorded["run"] == recorded["same"]


OVERSHOOTS = """
@pytest.mark.turn_budget(max_tokens=109)
def test_last_call_over():
    call()

@pytest.mark.turn_budget(max_tokens=110)
def test_last_call_reaches():
    call()

@pytest.mark.turn_budget(max_tokens=109, action="alert")
def test_last_call_alerts():
    call()

@pytest.mark.turn_budget(max_usd=1)
def test_last_call_unpriced():
    call("mine")
"""
FIXTURES = """
@pytest.fixture
def agent():
    call()
    yield
    call()

def test_around(agent):
    call()

def test_cut():
    call(stream=True)
"""


def test_a_last_call_that_goes_over_fails_the_test(run_pytest):
    printed = run_pytest("-k", "last_call", more=OVERSHOOTS)
    assert "2 failed, 2 passed" in printed
    assert "the test spent 110, under turn_budget(max_tokens=109)" in printed
    assert "the test used an unpriced model, under turn_budget(max_usd=1)" in printed


def test_the_option_records_every_test_with_its_fixtures(run_pytest):
    printed = run_pytest("--turnmeter", "-k", "unasked or around", more=FIXTURES)
    assert "    1        0        110  test_it.py::test_unasked" in printed
    assert "    3        0        330  test_it.py::test_around" in printed
    assert sql("SELECT count(*) AS calls, count(DISTINCT run_id) AS runs FROM calls") == [{"calls": 4, "runs": 1}]


def test_the_tokens_of_a_cut_stream_are_a_lower_bound(run_pytest, provider):
    provider.play(Raw(sse({"choices": [{"index": 0, "delta": {"content": "a"}}]})))
    assert ">=0  test_it.py::test_cut" in run_pytest("--turnmeter", "-k", "test_cut", more=FIXTURES)


def test_a_session_with_no_call_is_the_run_that_check_judges(run_pytest):
    write(call())
    run_pytest("--turnmeter", "-k", "loaded")
    assert "no model call" in turnmeter("check", "--max-calls", 9, status=2).stderr


def test_it_does_nothing_unless_asked(run_pytest, data_dir):
    printed = run_pytest("-k", "unasked or loaded")
    assert "2 passed" in printed
    assert "= turnmeter =" not in printed
    assert not data_dir.exists()
