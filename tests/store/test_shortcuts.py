"""However a reading spares itself work, its answers are the same."""

import os
import subprocess
import sys
import tempfile

import pytest
from support.events import call, turn, values, write

from turnmeter import analysis
from turnmeter.analysis.dashboard import dashboard
from turnmeter.store import Filter, Store


def test_filters_of_one_moment_keep_apart():
    write(call(agent="a"), call(1, agent="b", turn_id="t2"), call(2, agent="b", turn_id="t2"))
    with Store.open(Filter(agent="a")) as a:
        stores = a, a.where(Filter(agent="b")), a.where(Filter()), a
        for view in ("calls", "call_events", "selected_calls"):
            assert [len(store.query(f"SELECT event_id FROM {view}")) for store in stores] == [1, 2, 3, 1]


def test_changing_an_answer_does_not_change_the_next():
    write(call())
    with Store.open() as store:
        store.query("SELECT model FROM calls")[0].clear()
        assert store.query("SELECT model FROM calls") == [{"model": "m"}]


@pytest.mark.parametrize("typed", ["Conv_A1", "conv_a", "CONV"])
def test_a_turn_is_found_whatever_the_case_of_its_id(typed):
    write(call(turn_id="Conv_A1"))
    with Store.open() as store:
        assert analysis.receipt(store, typed).title.startswith("turn Conv_A1")


def test_a_listed_turn_has_a_receipt_though_only_a_turn_inside_it_passes_the_filter():
    inner = {"turn_id": "inner", "outer_turn_ids": ("t1",), "agent": "b"}
    write(call(agent="a"), call(0.6, **inner), turn(0.6, **inner), turn(agent="a"))
    with Store.open(Filter(agent="b")) as store:
        assert list(dashboard(store, receipts=3).receipts) == ["t1"]


def test_a_session_holds_its_call_in_a_turn_of_another_session():
    write(call(labels={"session": "a"}), call(300, labels={"session": "b"}))
    assert values("SELECT count(*) FROM calls", session="b") == [(1,)]


def test_a_killed_readings_scratch_files_are_removed_and_a_running_ones_are_not(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    write(call())
    program = "from turnmeter.store import Store\nwith Store.open(): print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as reader:
        reader.stdout.readline()
        [scratch] = folder.iterdir()
        os.utime(scratch, (0, 0))
        values("SELECT 1")
        assert scratch.exists()
        reader.terminate()
    assert scratch.exists()
    values("SELECT 1")
    assert list(folder.iterdir()) == []
