import os
import random
import signal
import stat
import subprocess
import sys
import time

import duckdb
import pytest
from support import ROOT, turnmeter
from support.events import call, query, turn, values, write

from turnmeter.events.base import LINE_PREFIX
from turnmeter.segments import encode_line, open_segment
from turnmeter.store import Store

COUNT = "SELECT count(*), count(DISTINCT event_id) FROM stored_call"
GAPS = "SELECT reason, count(*) FROM gap_events GROUP BY reason ORDER BY reason"


def files(root, pattern):
    return sorted(root.rglob(pattern))


def python(code, **options):
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests")}
    return subprocess.Popen([sys.executable, "-c", f"from support.events import *\n{code}"], env=environment, **options)


def test_no_directory_reads_as_empty_and_is_not_created(data_dir):
    assert query("SELECT * FROM calls") == query("SELECT * FROM turns") == query("SELECT * FROM tool_runs") == []
    assert not data_dir.exists()


def test_reading_packs_closed_segments_and_leaves_open_ones(data_dir):
    write(call(), turn())
    descriptor = open_segment(data_dir)
    line = encode_line(call(2))
    os.write(descriptor, encode_line(call(1)) + line[:30])
    assert (values(COUNT), values(GAPS)) == ([(2, 2)], [])
    assert (len(files(data_dir, "*.jsonl")), len(files(data_dir, "*.parquet"))) == (1, 2)
    os.write(descriptor, line[30:])
    os.close(descriptor)
    assert (values(COUNT), values(GAPS), files(data_dir, "*.jsonl")) == ([(3, 3)], [], [])
    assert not any(stat.S_IMODE(path.stat().st_mode) & 0o077 for path in files(data_dir / "parquet", "*"))


def test_packing_changes_no_value(data_dir):
    descriptor = open_segment(data_dir)
    os.write(descriptor, encode_line(call(labels={"k": "é'\0"}, tool_calls=("a", "b"), outer_turn_ids=("o",))))
    before = query("SELECT * FROM calls")
    os.close(descriptor)
    assert query("SELECT * FROM calls") == before
    assert before[0]["labels"] == {"k": "é'\0"}


def test_torn_lines_are_skipped_and_counted_once():
    stump = encode_line(call())[:40]
    write(call(), tail=stump + encode_line(call(1)) + b"\n" + stump)
    for _ in range(2):
        assert (values(COUNT), values(GAPS)) == ([(2, 2)], [("torn_line", 2)])
    assert "2 events could not be recorded or read" in turnmeter("report").stdout


def test_lines_that_this_release_cannot_read_are_counted_and_kept(data_dir):
    unreadable = [
        b'{"turnmeter":2,"type":"call","started_at":1}\n',
        LINE_PREFIX + b'"type":"hologram","started_at":1}\n',
        LINE_PREFIX + b'"type":"call","started_at":1e300}\n',
        b"\xff\xfe\n",
    ]
    write(call(), tail=b"".join(unreadable))
    assert (values(COUNT), values(GAPS)) == ([(1, 1)], [("unreadable_line", 4)])
    [kept] = files(data_dir / "unreadable", "*.jsonl")
    assert kept.read_bytes().endswith(b"".join(unreadable))


def test_a_segment_that_outlives_its_packing_is_read_once(data_dir):
    write(call(), call(1), tail=b"{")
    [segment] = files(data_dir, "*.jsonl")
    lines = segment.read_bytes()
    values(COUNT)
    segment.write_bytes(lines)
    assert (values(COUNT), values(GAPS)) == ([(2, 2)], [("torn_line", 1)])


@pytest.mark.slow
def test_many_small_runs_leave_few_files(data_dir):
    for number in range(30):
        write(call(number))
        assert values(COUNT) == [(number + 1, number + 1)]
    assert len(files(data_dir, "*.parquet")) <= 8


def test_a_reader_keeps_its_files_while_they_are_merged(data_dir):
    write(call())
    with Store.open() as early:
        for number in range(8):
            write(call(number))
            assert values(COUNT) == [(number + 2, number + 2)]
        assert early.query("SELECT count(*) AS calls FROM stored_call") == [{"calls": 1}]
    assert values(COUNT) == [(9, 9)]
    assert len(files(data_dir, "*.parquet")) < 6


def test_a_read_only_directory_reads_and_is_left_alone(data_dir):
    write(call())
    values(COUNT)
    write(call(1), tail=b"{")
    before = files(data_dir, "*")
    folders = [data_dir, *(path for path in before if path.is_dir())]
    for folder in folders:
        folder.chmod(0o500)
    try:
        if os.access(data_dir, os.W_OK):
            pytest.skip("permissions do not bind this user")
        assert (values(COUNT), values(GAPS)) == ([(2, 2)], [("torn_line", 1)])
        assert files(data_dir, "*") == before
    finally:
        for folder in folders:
            folder.chmod(0o700)


def test_reading_goes_on_when_parquet_cannot_be_written(data_dir):
    write(call(), tail=b"{")
    (data_dir / "parquet" / "call" / "draft").mkdir(parents=True)
    assert (values(COUNT), values(GAPS)) == ([(1, 1)], [("torn_line", 1)])
    assert len(files(data_dir, "*.jsonl")) == 1


def test_parts_from_a_release_with_fewer_fields_still_read(data_dir):
    folder = data_dir / "parquet" / "call"
    folder.mkdir(parents=True)
    old = "SELECT 'old' AS event_id, 1.0::DOUBLE AS started_at, 't0' AS turn_id, {input_tokens: 7::BIGINT} AS usage"
    duckdb.connect().execute(f"COPY ({old}) TO '{folder}/00000001-00000001.parquet'")
    select = "SELECT input_tokens, output_tokens, outcome, tool_calls FROM calls ORDER BY started_at LIMIT 2"
    assert values(select) == [(7, None, "ok", [])]
    for number in range(7):
        write(call(number))
        values(COUNT)
    assert values(select) == [(7, None, "ok", []), (100, 10, "ok", [])]


def test_a_directory_name_is_not_a_pattern(tmp_path, monkeypatch):
    monkeypatch.setenv("TURNMETER_DIR", str(tmp_path / "it's [a] $dir *" / "model=x"))
    write(call())
    assert values("SELECT model FROM calls") == [("m",)]


def test_killed_packers_beside_writers_and_readers_lose_and_repeat_nothing(data_dir):
    packer = "print(flush=True)\nwhile True:\n    with Store.open(): pass"
    rng, written = random.Random(1), 0
    for _ in range(5):
        children = [python(packer, stdout=subprocess.PIPE) for _ in range(2)]
        try:
            for child in children:
                child.stdout.readline()
            for child in children:
                for _ in range(3):
                    write(*(call(written + number) for number in range(20)), turn())
                    written += 20
                    time.sleep(rng.uniform(0, 0.05))
                child.kill()
                assert values(COUNT) == [(written, written)]
        finally:
            for child in children:
                child.kill()
                child.communicate()
        assert [child.returncode for child in children] == [-signal.SIGKILL] * 2
    assert values(GAPS) == []
    assert not files(data_dir, "*.jsonl")
