"""A disk that is really full or really read-only: the program carries on, and the loss shows in the report."""

import json
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from support import sql, turnmeter

PROGRAM = """
import os, sys, urllib3
for step in sys.argv[2:]:
    if not step.isdecimal():
        os.system(step)
        continue
    for _ in range(int(step)):
        reply = urllib3.request("POST", sys.argv[1] + "/chat/completions", json={"model": "m", "messages": []})
        assert reply.json()["choices"][0]["message"]["content"] == "done"
print("carried on")
"""
FILL, FREE = "cat /dev/zero > disk/filler 2> /dev/null", "rm disk/filler"
LOCK, UNLOCK = "mount -o remount,ro disk", "mount -o remount,rw disk"


@pytest.fixture(autouse=True)
def disk(data_dir, monkeypatch):
    (path := data_dir.with_name("disk")).mkdir()
    with suppress(FileNotFoundError):
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", path], capture_output=True)
    if not path.is_mount():
        pytest.skip("mounting is not allowed")
    monkeypatch.setenv("TURNMETER_DIR", str(path / "data"))
    yield path
    subprocess.run(["umount", path], check=True)


@pytest.fixture
def run(provider):
    def run(*steps):
        """A step is a number of calls or a shell command."""
        done = turnmeter("run", "--", sys.executable, "-c", PROGRAM, provider.url, *steps)
        assert done.stdout == "carried on\n"
        assert "Traceback" not in done.stderr
        return done.stderr

    return run


def recorded_and_lost():
    [row] = sql("SELECT (SELECT count(*) FROM calls) AS calls, (SELECT sum(count) FROM gap_events) AS lost")
    assert "lost_events" in [
        finding["rule"] for finding in json.loads(turnmeter("report", "--json").stdout)["findings"]
    ]
    turnmeter("check", "--max-calls", "1000", status=2)
    return row["calls"], row["lost"]


def test_a_disk_that_fills_and_is_freed(run):
    assert run(5, FILL, 100, FREE).count("[disk_full]") == 1
    calls, lost = recorded_and_lost()
    assert 5 <= calls < 105 <= calls + lost <= 106  # the line that was torn counts too


def test_a_disk_that_stays_full(run):
    assert run(5, FILL, 100).count("[disk_full]") == 1
    calls, lost = recorded_and_lost()
    assert 5 <= calls < 105 <= calls + lost <= 106


def test_a_run_on_a_full_disk_is_not_judged_by_the_run_before(run):
    run(1)
    assert "20 events could not be recorded" in run(FILL, 20)
    assert recorded_and_lost() == (1, 20)


def test_a_directory_begun_on_a_full_disk_still_ignores_itself(run):
    run(FILL, 3, FREE)
    assert recorded_and_lost() == (0, 3)
    assert Path("disk/data/.gitignore").read_text() == "*\n"


def test_a_read_only_disk_that_is_unlocked(run):
    assert run(LOCK, 20, UNLOCK, "sleep 1.1", 5).count("[read_only]") == 1
    assert recorded_and_lost() == (5, 20)


def test_a_disk_that_stays_read_only_still_reads_and_the_run_says_what_it_lost(run):
    run(2)
    printed = run(LOCK, 20)
    assert printed.count("[read_only]") == 1
    assert "20 events" in printed
    assert sql("SELECT count(*) AS calls FROM calls") == [{"calls": 2}]
    assert "--run latest" in turnmeter("check", "--max-calls", 1000, status=2).stderr
    turnmeter("check", "--max-calls", 1000, "--run", "latest")
