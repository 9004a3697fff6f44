"""The cache changes no answer, however it was built, and whatever happens to it."""

import json
import os
import random
import shutil
import sys
from pathlib import Path

import duckdb
import pytest
from support import deliveries, sql, turnmeter
from support.cache import CACHE_PRICES
from support.events import PRICES, T0, call, turn, values, write
from support.traffic_model import HOUR, answers, traffic

from turnmeter import analysis
from turnmeter.segments import encode_line, open_segment
from turnmeter.store import Filter, Store
from turnmeter.store.cache import files, slices
from turnmeter.store.pruning import prune

COUNT = "SELECT count(*) FROM calls"


@pytest.fixture(autouse=True)
def _prices(data_dir):
    Path("turnmeter.toml").write_text(PRICES + CACHE_PRICES)


@pytest.fixture
def small_slices(monkeypatch):
    monkeypatch.setattr(slices, "SMALLEST", 12)
    monkeypatch.setattr(slices, "LARGEST", 90)


def batches(data_dir):
    return {path.stem for path in (data_dir / "cache").glob("*.call_facts")}


def from_scratch(data_dir):
    """In one slice, so that nothing depends on what a slice loads as its context."""
    copy = shutil.copytree(data_dir, Path("copy"), ignore=shutil.ignore_patterns("cache"))
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(slices, "SMALLEST", 10**6)
        monkeypatch.setattr(slices, "LARGEST", 10**6)
        with Store.open(root=copy.absolute()) as store:
            found = answers(store)
    shutil.rmtree(copy)
    return found


@pytest.mark.parametrize("seed", range(int(os.environ.get("TURNMETER_SEEDS", 1))))
@pytest.mark.slow
def test_building_bit_by_bit_gives_what_building_from_scratch_does(data_dir, small_slices, seed):
    rng = random.Random(seed)
    events = traffic(rng, 50)
    late = rng.sample(events[1:], 12)
    timely = [each for each in events if each not in late]
    descriptor = open_segment(data_dir)

    def agree():
        with Store.open() as store:
            assert answers(store) == from_scratch(data_dir)

    for start in range(0, len(timely), 90):
        write(*timely[start : start + 80])
        os.write(descriptor, b"".join(map(encode_line, timely[start + 80 : start + 90])))
        values(COUNT)
    assert len(batches(data_dir)) > 2
    agree()
    os.close(descriptor)
    for start in range(0, len(late), 3):
        write(*late[start : start + 3])
        values(COUNT)
    agree()
    Path("turnmeter.toml").write_text(PRICES.replace("1000", "3000") + CACHE_PRICES)
    assert prune(T0 + 20 * HOUR, None).events
    agree()


def test_only_what_an_event_or_a_price_bears_on_is_built_again(data_dir, small_slices):
    for day in range(3):
        write(*(call(86_400 * day + 60 * n, turn_id=f"{day}-{n}", model="mcc"[day]) for n in range(90)))
    values(COUNT)

    def kept(change):
        before = batches(data_dir)
        change()
        values(COUNT)
        return len(before & batches(data_dir)), len(before)

    assert kept(lambda: None) == (3, 3)
    assert kept(lambda: write(turn(86_400, turn_id="1-0"))) == (2, 3)
    assert kept(lambda: Path("turnmeter.toml").write_text(PRICES.replace("1000", "2000") + CACHE_PRICES)) == (3, 4)
    assert values("SELECT round(sum(cost_usd), 6) FROM calls WHERE model = 'm'") == [(36,)]


def test_packing_and_merging_build_nothing(data_dir):
    descriptor = open_segment(data_dir)
    os.write(descriptor, encode_line(call()))
    values(COUNT)
    before = batches(data_dir)
    os.close(descriptor)
    assert (values(COUNT), batches(data_dir), list(data_dir.glob("segments/*"))) == ([(1,)], before, [])


def test_what_was_pruned_is_gone_from_the_cache_at_once(data_dir):
    write(call(turn_id="forget-me"), call(9000))
    values(COUNT)
    before = batches(data_dir)
    prune(T0 + 100, None)
    assert not before & batches(data_dir)
    [links] = (data_dir / "cache").glob("*.links")
    assert duckdb.execute("SELECT count(*) FROM read_parquet(?)", [str(links)]).fetchall() == [(1,)]


def test_the_roll_ups_of_full_slices_are_bundled_and_hold_nothing_that_was_pruned(data_dir, small_slices):
    write(*(call(600 * n, turn_id=f"t{n}", agent="later" if n else "first") for n in range(600)))
    sums = "SELECT sum(attempts), count(DISTINCT agent) FROM call_groups"
    assert values(sums) == [(600, 2)]
    assert {path.stem for path in (data_dir / "cache").glob("*.call_groups")} > batches(data_dir)
    write(call(600 * 300 + 1, turn_id="late", agent="later"))
    assert values(sums) == [(601, 2)]
    prune(T0 + 100, None)
    assert values(sums) == [(600, 1)]
    stored = duckdb.execute("SELECT DISTINCT agent FROM read_parquet(?)", [f"{data_dir}/cache/*.call_groups"])
    assert stored.fetchall() == [("later",)]


def test_nothing_that_another_release_cached_is_used(data_dir, monkeypatch):
    write(call(), *deliveries.sample())

    def built():
        assert values("SELECT count(*) > 0 FROM calls, deliveries") == [(True,)]
        return {path.name for path in (data_dir / "cache").glob("*.*") if path.suffix != ".census"}

    before = built()
    monkeypatch.setattr(duckdb, "__version__", "another")
    files._code.cache_clear()
    try:
        assert before.isdisjoint(built())
    finally:
        files._code.cache_clear()


def _cut(path):
    os.truncate(path, path.stat().st_size // 2)


def _garbled_unseen(path):
    status = path.stat()
    path.write_bytes(bytes(status.st_size))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("pattern", ["manifest", "*.call_groups", "*.census", "*.links"])
@pytest.mark.parametrize("harm", [Path.unlink, _cut])
def test_a_harmed_cache_changes_no_answer(data_dir, pattern, harm):
    write(call(), call(1))
    values(COUNT)
    for path in (data_dir / "cache").glob(pattern):
        harm(path)
    write(call(2))
    assert values("SELECT sum(attempts) FROM call_groups") == [(3,)]


def test_harm_that_only_a_query_meets_is_mended_by_the_next_command(data_dir):
    write(call())
    values(COUNT)
    _garbled_unseen(next((data_dir / "cache").glob("*.call_groups")))
    assert "Run the command again" in turnmeter("report", status=2).stderr
    assert "1 call" in turnmeter("report").stdout


def test_reading_goes_on_where_the_cache_cannot_be_made(data_dir):
    write(call())
    (data_dir / "cache").write_text("in the way")
    assert values(COUNT) == [(1,)]


def test_a_reading_that_may_not_write_adds_what_is_new_and_leaves_the_cache_alone(data_dir):
    write(call())
    values(COUNT)
    write(call(1))
    before = sorted(data_dir.rglob("*"))
    with Store.open(pack=False) as store:
        assert store.query("SELECT calls FROM turns") == [{"calls": 2}]
    assert sorted(data_dir.rglob("*")) == before


def _middle_garbled(path):
    content = path.read_bytes()
    path.write_bytes(content[:4] + b"\xff" * 300 + content[304:])


@pytest.mark.parametrize("harm", [_cut, _middle_garbled])
def test_a_damaged_part_costs_its_own_events_and_says_how_many(data_dir, harm):
    write(call(run_id="old"), call(1, run_id="old"))
    values(COUNT)
    harm(next((data_dir / "parquet" / "call").iterdir()))
    write(call(2, turn_id="t2"))
    for _ in range(2):
        report = json.loads(turnmeter("report", "--json").stdout)
        assert (report["title"][:15], report["findings"][0]["title"]) == (
            "1 turn   1 call",
            "2 events could not be read",
        )
    turnmeter("check", "--max-calls", 9, status=2)
    [kept] = (data_dir / "unreadable").iterdir()
    assert kept.name in report["findings"][0]["evidence"]
    kept.unlink()
    turnmeter("check", "--max-calls", 9)


def test_a_damaged_part_that_cannot_be_moved_is_passed_over(data_dir):
    write(call(), turn())
    values(COUNT)
    _cut(part := next((data_dir / "parquet" / "call").iterdir()))
    with Store.open(pack=False) as store:
        assert analysis.report(store).findings[0].title == "1 event could not be read"
    assert part.exists()


@pytest.mark.parametrize("command", [["prune", "--older-than", "1s"], ["import", "log.jsonl"]])
def test_a_damaged_part_stops_no_other_command(data_dir, command):
    write(call())
    values(COUNT)
    _cut(next((data_dir / "parquet" / "call").iterdir()))
    Path("log.jsonl").write_bytes(encode_line(call(1)))
    turnmeter(*command)


@pytest.mark.parametrize("command", [["turns"], ["sessions"], ["sql", COUNT], ["export", "out.csv"]])
def test_no_reading_keeps_quiet_about_a_damaged_part(data_dir, command):
    write(call())
    values(COUNT)
    _cut(next((data_dir / "parquet" / "call").iterdir()))
    write(call(1))
    printed = turnmeter(*command)
    assert "may be too low" in " ".join((printed.stdout + printed.stderr).split())


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can write as another user")
def test_what_root_writes_stays_the_owners(data_dir):
    write(call(), tail=b"unreadable\n")
    for path in [data_dir, *data_dir.rglob("*")]:
        os.chown(path, 65534, 65534)
    assert values(COUNT) == [(1,)]
    assert {path.name for path in data_dir.iterdir()} >= {"cache", "parquet", "unreadable"}
    assert {(path.stat().st_uid, path.stat().st_gid) for path in data_dir.rglob("*")} == {(65534, 65534)}


RECORDS = """
import sys, time
from turnmeter.events.calls import Call
from turnmeter.segments import *
run = os.environ["TURNMETER_RUN_ID"]
with open(open_segment(data_directory()), "wb") as segment:
    segment.write(encode_line(Call(event_id=run, run_id=run, agent=sys.argv[1], started_at=time.time() + %s)))
"""


@pytest.mark.parametrize("ahead_s", [60, 3600])
def test_the_latest_run_is_the_one_that_ran_last_though_the_clock_was_set_back(ahead_s):
    for agent, offset_s in (("first", 0), ("second", ahead_s), ("third", 0)):
        turnmeter("run", "-q", "--", sys.executable, "-c", RECORDS % offset_s, agent)
    with Store.open(Filter(run="latest")) as store:
        assert store.query("SELECT agent FROM calls") == [{"agent": "third"}]
        previous = store.recent_runs("call")[1]
    assert sql(f"SELECT agent FROM calls WHERE run_id = '{previous}'") == [{"agent": "second"}]


def test_percentiles_of_many_calls_are_values_that_occurred_and_within_a_hundredth():
    rng = random.Random(1)
    times = sorted(round(rng.lognormvariate(7, 1), 1) for _ in range(12_000))
    write(*(call(n, duration_ms=each, turn_id=f"t{n // 3}") for n, each in enumerate(rng.sample(times, len(times)))))
    with Store.open() as store:
        [row] = next(table.rows for table in analysis.report(store, ["latency"]).tables if table.name == "call_latency")
    for key, exact in (("median_ms", times[5999]), ("p95_ms", times[11_399]), ("max_ms", times[-1])):
        assert row[key] in times
        assert exact <= row[key] <= exact * 1.0101
