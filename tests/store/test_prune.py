import io
import json
import os
import random
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import turnmeter
from support.events import T0, call, event, turn, values, write

from turnmeter.events.calls import Amendment, Catalog, Usage
from turnmeter.events.deliveries import Delivery
from turnmeter.events.hops import RoundTrip, Served
from turnmeter.segments import encode_line, open_segment
from turnmeter.store import Store
from turnmeter.store.imports import import_file
from turnmeter.store.pruning import prune

COUNT = "SELECT count(*), count(DISTINCT event_id) FROM stored_call"


def calls(times):
    return [call(at, turn_id=f"t{at}", response_id=random.Random(at).randbytes(32).hex()) for at in times]


def packed(*events):
    write(*events)
    values(COUNT)


def imported(log):
    return import_file(io.BufferedReader(io.BytesIO(log.encode()))).added


def test_a_dry_run_says_what_a_real_one_does():
    write(*calls(range(0, 100, 10)))
    arguments = "prune", "--older-than", "2026-05-28T20:27:10"
    assert "Would delete 3 events from before 2026-05-28 20:27:10 UTC" in turnmeter(*arguments, "--dry-run").stdout
    assert values(COUNT) == [(10, 10)]
    assert json.loads(turnmeter(*arguments, "--json").stdout)["events"] == 3
    assert values("SELECT count(*), min(started_s) FROM calls") == [(7, T0 + 30)]
    assert "Nothing to delete" in turnmeter(*arguments).stdout


def test_what_stays_is_whole():
    usage = Usage(input_tokens=7, output_tokens=7)
    write(
        *(event(Catalog, catalog_id=name, tools=()) for name in ("used", "unused")),
        call(0, turn_id="old", catalog_id="unused", response_id="gone"),
        turn(0, turn_id="old"),
        call(1, turn_id=None, embedding=True),
        call(1, None, turn_id="inner", outer_turn_ids=("t1",), catalog_id="used", response_id="kept"),
        event(Amendment, 2, response_id="kept", usage=usage),
        event(Amendment, 20, response_id="gone", usage=usage),
        call(20),
        turn(0),
    )
    assert prune(T0 + 10, None).events == 5
    assert values("SELECT turn_id, ended, input_tokens FROM turns ORDER BY 1") == [
        ("inner", False, 7),
        ("t1", True, 107),
    ]
    assert values("SELECT count(*) FROM calls") == [(2,)]
    assert values("SELECT catalog_id FROM stored_catalog") == [("used",)]


def test_a_turn_that_stays_keeps_the_servers_end_of_its_hops():
    for turn_id, trip_id in (("old", "a" * 16), ("t1", "b" * 16)):
        ends = {"tool": "search", "trip_id": trip_id}
        write(event(RoundTrip, turn_id=turn_id, client_ms=300.0, **ends), event(Served, request_ms=82.0, **ends))
    write(call(20), event(Served, tool="search"), event(Served, 20, tool="fetch"))
    assert prune(T0 + 10, None).events == 3
    assert values("SELECT turn_id, hop_ms FROM hops ORDER BY 1") == [("t1", 218), (None, None)]


@pytest.mark.parametrize("size", [0, 30_000, 150_000])
def test_a_size_is_met_by_deleting_the_oldest_and_not_much_more(data_dir, size):
    for start in range(0, 6000, 2000):
        packed(*calls(range(start, start + 2000)))
    pruned = prune(None, size)
    assert size * 0.7 <= pruned.bytes_after == sum(path.stat().st_size for path in data_dir.rglob("*.parquet")) <= size
    assert values("SELECT started_s FROM calls ORDER BY 1") == [(T0 + at,) for at in range(pruned.events, 6000)]


UNDATED = "message_id,sender,recipient\n1,x,y\n2,y,x\n"
DELIVERIES = "SELECT message_id, sent_at FROM deliveries ORDER BY 1"


def test_a_log_with_no_times_is_as_old_as_its_import():
    packed(*calls(range(3)))
    assert imported(UNDATED) == 2
    assert prune(time.time() - 3600, None).events == 3
    assert (values(DELIVERIES), imported(UNDATED)) == ([("1", None), ("2", None)], 0)
    assert prune(time.time() + 3600, None).events == 2


def test_a_log_with_no_times_is_not_the_first_to_go_for_size():
    packed(*calls(range(2000)))
    imported(UNDATED)
    assert 0 < prune(None, 50_000).events < 2000
    assert len(values(DELIVERIES)) == 2


def test_a_log_with_no_times_from_the_first_release_stays_and_is_not_imported_twice():
    log = {"run_id": "log-531e99c8", "team": "log-531e99c8", "started_at": 0, "state": "unknown"}
    as_stored = [
        ("b5793e17a21dd9e4200e6173a1de3ac1", "0fa051f5bb82468f78d190a3c8526c4a", "1", "x", "y"),
        ("028bf20270d20c09ea6f36b988a98ad4", "cebc82f604df41f09971028ff8c00a75", "2", "y", "x"),
    ]
    names = "event_id", "delivery_id", "message_id", "sender", "recipient"
    old = event(Delivery, delivery_id="old", team="t", message_id="1", sender="x", recipient="y")
    packed(old, *(Delivery(**log, **dict(zip(names, row, strict=True))) for row in as_stored))
    assert prune(T0 + 10, None).events == 1
    assert (values(DELIVERIES), imported(UNDATED)) == ([("1", None), ("2", None)], 0)


def test_a_message_id_that_a_later_run_uses_again_keeps_nothing():
    imported("run,message_id,sender,recipient,sent_at\na,1,x,y,2026-01-01\na,2,x,y,2026-01-01\nb,1,x,y,2026-06-01\n")
    assert prune(T0, None).events == 2
    assert values("SELECT run_id FROM deliveries") == [("b",)]


def test_an_open_segment_is_left_and_keeps_its_turn(data_dir):
    write(call(0), call(0, turn_id="old"))
    descriptor = open_segment(data_dir)
    os.write(descriptor, encode_line(call(20)))
    pruned = prune(T0 + 10, None)
    os.write(descriptor, encode_line(call(21)))
    os.close(descriptor)
    assert (pruned.events, pruned.segment_bytes > 0) == (1, True)
    assert values("SELECT turn_id, calls FROM turns") == [("t1", 3)]


def test_a_reader_keeps_what_it_opened_and_merged_parts_do_not_come_back():
    packed(*calls([0]))
    with ThreadPoolExecutor() as pool:
        with Store.open() as reader:
            for at in range(1, 8):
                packed(*calls([at]))
            pruning = pool.submit(prune, T0 + 7, None)
            with pytest.raises(TimeoutError):
                pruning.result(0.5)
            assert reader.query("SELECT turn_id FROM calls") == [{"turn_id": "t0"}]
        assert pruning.result().events == 7
    assert values("SELECT turn_id FROM calls") == [("t7",)]


@pytest.mark.parametrize("renames", range(4))
def test_killed_at_any_step_it_loses_nothing_that_was_to_stay(renames):
    for start in range(3):
        packed(*calls(range(start, 30, 3)))
    program = f"""
import itertools, os, sys
from turnmeter.store.pruning import prune
steps = itertools.count()
sys.addaudithook(lambda name, _: name == "os.rename" and next(steps) == {renames} and os.kill(os.getpid(), 9))
prune({T0 + 10}, None)
os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == -signal.SIGKILL
    assert values(f"{COUNT} WHERE started_s >= {T0 + 10}") == [(20, 20)]
    prune(T0 + 10, None)
    assert values(COUNT) == [(20, 20)]


def test_it_is_safe_beside_writers_and_readers():
    packed(*calls([0]))
    with ThreadPoolExecutor(2) as pool:
        for number in range(1, 7):
            pruning = pool.submit(prune, T0 + 1000, None)
            write(*calls([number, 1000 + number]))
            time.sleep(0.01 * number)
            assert values(f"{COUNT} WHERE started_s >= {T0 + 1000}") == [(number, number)]
            pruning.result()


@pytest.mark.parametrize(
    "arguments", ["", "--max-size 500", "--max-size 1,5GB", "--older-than 30", "--older-than 6m", "--older-than 6M"]
)
def test_an_unclear_request_deletes_nothing(arguments):
    write(call())
    turnmeter("prune", *arguments.split(), status=2)
    assert values(COUNT) == [(1, 1)]
