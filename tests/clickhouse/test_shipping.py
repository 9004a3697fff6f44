import os
import random
import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest
from support.events import T0, call, turn, write

from turnmeter.errors import TurnmeterError
from turnmeter.segments import encode_line, open_segment
from turnmeter.store import Store, pruning
from turnmeter.store.clickhouse import shipping
from turnmeter.store.clickhouse.address import Address
from turnmeter.store.packing import packing_lock


def ship(server, root):
    return shipping.ship(Address.parse(server.url), root)


def ids(**where):
    with Store.open(**where) as store:
        rows = store.query("SELECT event_id FROM stored_call UNION ALL SELECT event_id FROM stored_turn")
    return sorted(row["event_id"] for row in rows)


def some(count, at=0):
    return [make(at + n, turn_id=f"t{at + n}") for n in range(count) for make in (call, turn)]


def ids_of(events):
    return sorted(event.event_id for event in events)


@contextmanager
def following(server):
    command = [sys.executable, "-m", "turnmeter", "ship", server.url, "--follow", "--every", "0.01"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as shipper:
        try:
            yield shipper
        finally:
            shipper.kill()


def test_only_what_is_new_is_sent(server, data_dir, monkeypatch):
    monkeypatch.setattr(shipping, "_BATCH_ROWS", 4)
    write(*(first := some(10)))
    assert (ship(server, data_dir), ship(server, data_dir)) == (20, 0)
    write(*(second := some(3, 10)))
    assert ship(server, data_dir) == 6
    assert ids(clickhouse=server.url) == ids_of(first + second)


def test_an_open_segment_gives_its_whole_lines_and_they_count_once_after_it_closes(server, data_dir):
    events = some(2)
    lines = b"".join(map(encode_line, events))
    with open(open_segment(data_dir), "wb", buffering=0) as segment:
        segment.write(lines[:-9])
        assert ship(server, data_dir) == 3
        assert ids(clickhouse=server.url) == ids_of(events[:3])
        segment.write(lines[-9:] + lines[:30])
        assert ship(server, data_dir) == 1
    ship(server, data_dir)
    assert ids(clickhouse=server.url) == ids_of(events)
    with Store.open(clickhouse=server.url) as store:
        assert store.query("SELECT reason FROM gap_events") == [{"reason": "torn_line"}]


def test_a_segment_that_cannot_be_packed_is_sent_all_the_same(server, data_dir):
    write(*(events := some(2)))
    with packing_lock(data_dir):
        assert (ship(server, data_dir), ship(server, data_dir)) == (4, 0)
    assert ids(clickhouse=server.url) == ids_of(events)


def test_two_machines_with_the_same_events_and_lost_notes_count_them_once(server, data_dir, tmp_path, monkeypatch):
    events = some(6)
    write(*events[:8])
    ship(server, data_dir)
    server.run(f"SYSTEM STOP MERGES {server.database}.events_call")
    monkeypatch.setenv("TURNMETER_DIR", str(tmp_path / "other"))
    write(*events[4:])
    ship(server, tmp_path / "other")
    server.run(f"DROP TABLE {server.database}.shipments")
    assert ship(server, data_dir) == 8
    assert server.run(f"SELECT count() FROM {server.database}.events_call") == b"12\n"
    assert ids(clickhouse=server.url) == ids_of(events)


def test_a_part_that_takes_a_pruned_ones_name_is_sent(server, data_dir):
    write(*(old := some(3)))
    ship(server, data_dir)
    pruning.prune(T0 + 100, None)
    write(*(new := some(3, 200)))
    assert ship(server, data_dir) == 6
    assert ids(clickhouse=server.url) == ids_of(old + new)


def test_a_reading_does_not_see_later_events_or_lose_those_sent_again(server, data_dir):
    write(*some(2))
    ship(server, data_dir)
    with Store.open(clickhouse=server.url) as store:
        server.run(f"DROP TABLE {server.database}.shipments")
        write(*some(5, 10))
        assert ship(server, data_dir) == 14
        server.run(f"OPTIMIZE TABLE {server.database}.events_call FINAL")
        assert store.query("SELECT count(*) AS calls FROM calls") == [{"calls": 2}]


def test_an_earlier_releases_tables_are_read_and_then_extended(server, data_dir):
    write(call(0, agent="a"))
    ship(server, data_dir)
    dropped = ", ".join(f"DROP COLUMN {name}" for name in ("agent", "usage_output_tokens", "tool_calls", "source"))
    server.run(f"ALTER TABLE {server.database}.events_call {dropped}, ADD COLUMN of_a_later_release Nullable(String)")
    server.run(f"DROP TABLE {server.database}.events_turn")
    query = "SELECT agent, output_tokens, tool_calls, source FROM calls ORDER BY started_at"
    with Store.open(clickhouse=server.url) as store:
        assert [list(row.values()) for row in store.query(query)] == [[None, None, [], "hooks"]]
    write(call(1, agent="b", tool_calls=("x",)), turn())
    ship(server, data_dir)
    with Store.open(clickhouse=server.url) as store:
        assert list(store.query(query)[1].values()) == ["b", 10, ["x"], "hooks"]
        assert store.has("turn")


def test_the_connection_may_break_before_or_after_any_query(server, data_dir, monkeypatch):
    """Each attempt gets one step further before it is cut off."""
    monkeypatch.setattr(shipping, "_BATCH_ROWS", 2)
    write(*(events := some(5)))
    failures = 0
    for allowed in range(200):
        steps = iter(range(allowed))

        def hang_up(sql, done, steps=steps):
            if sql.startswith(("INSERT", "CREATE")) and next(steps, None) is None:
                raise ConnectionError

        server.on_query = hang_up
        try:
            ship(server, data_dir)
            break
        except TurnmeterError:
            failures += 1
    server.on_query = lambda sql, done: None
    assert failures > 8
    assert ship(server, data_dir) == 0
    assert ids(clickhouse=server.url) == ids_of(events)


def test_following_waits_out_an_outage(server, data_dir):
    def away(sql, done):
        raise ConnectionError

    server.on_query = away
    write(*(events := some(2)))
    with following(server) as shipper:
        assert "Shipping" in shipper.stderr.readline()
        assert shipper.stderr.readline().startswith(f"Will try again. ClickHouse at http://{server.address}")
        server.on_query = lambda sql, done: None
        assert next(line for line in shipper.stderr if "Sent" in line) == "Sent 4 events.\n"
    assert ids(clickhouse=server.url) == ids_of(events)


@pytest.mark.parametrize("seed", range(int(os.environ.get("TURNMETER_KILL_SEEDS", 1))))
def test_killed_at_random_points_it_loses_nothing_and_counts_nothing_twice(server, data_dir, seed):
    """Among open segments, packing and merges. A kill comes a moment after one of the round's queries."""
    rng, events, inserts = random.Random(seed), [], []
    with open(open_segment(data_dir), "wb", buffering=0) as segment:
        for number in range(12):
            closed, appended = some(200, 1000 * number), some(20, 1000 * number + 500)
            write(*closed)
            segment.write(b"".join(map(encode_line, appended)))
            events += closed + appended
            steps = iter(range(rng.randrange(4, 36)))
            with following(server) as shipper:

                def kill(sql, done, steps=steps, shipper=shipper):
                    inserts.extend([sql] * sql.startswith("INSERT"))
                    if next(steps, None) is None:
                        threading.Timer(rng.choice([0, 0.002, 0.05]) * rng.random(), shipper.kill).start()

                server.on_query = kill
                assert shipper.wait(120) == -9
    server.on_query = lambda sql, done: None
    assert inserts
    ship(server, data_dir)
    assert ids(clickhouse=server.url) == ids(root=data_dir) == ids_of(events)
