"""From recorded ends to hops, estimates, savings and findings."""

import io
import json
import random
from pathlib import Path

import pytest
from support.events import T0, call, event, text, turn, values, write
from support.hops import report_rows, served, trip
from support.planted import assert_no_marker, stored_bytes

from turnmeter import analysis
from turnmeter.errors import TurnmeterError
from turnmeter.events.turns import ToolRun
from turnmeter.recorder.hops.client import Calling
from turnmeter.store import Filter, Store
from turnmeter.store.imports import Imported, import_file

ID = "0123456789abcdef"


def hops(**filter):
    return values("SELECT hop_ms, joined FROM hops WHERE client_ms IS NOT NULL ORDER BY started_s", **filter)


def rules():
    with Store.open() as store:
        return [finding.rule for finding in analysis.report(store, ["hop"]).findings]


def receipt():
    with Store.open() as store:
        return analysis.receipt(store)


@pytest.mark.parametrize(("trip_id", "joined"), [(ID, "id"), (None, "match")])
@pytest.mark.parametrize("skew_s", [0, 3600, -3600])
def test_the_request_is_subtracted_whatever_the_wall_clocks_say(trip_id, joined, skew_s):
    write(trip(0, 300, trip_id=trip_id), served(skew_s + 0.1, 82, trip_id=trip_id))
    assert hops() == [(218, joined)]
    assert [(row["handler_ms"], row["framework_ms"], row["hop_ms"]) for row in report_rows()] == [(2, 80, 218)]


UNKNOWN = {
    "no server figure": lambda: [trip()],
    "only the handler": lambda: [trip(handler_ms=2)],
    "a wait shorter than the request": lambda: [trip(0, 50, request_ms=82)],
    "a wait that held another call": lambda: [trip(overlapped=True), served(0.1)],
    "a stranger's line": lambda: [trip(), served(0.1, traffic="third_party")],
    "another caller's id": lambda: [trip(), served(0.1, trip_id=ID)],
    "another tool": lambda: [trip(), served(0.1, tool="other")],
    "another day": lambda: [trip(), served(86_400)],
    "two lines in one wait": lambda: [trip(), served(0.05), served(0.1)],
    "two waits around one line": lambda: [trip(), trip(0.05), served(0.1)],
    "two skews that fit": lambda: [trip(), served(3600), served(3700)],
}


@pytest.mark.parametrize("events", UNKNOWN.values(), ids=UNKNOWN)
def test_a_hop_is_not_guessed(events):
    write(*events())
    assert {hop for hop, _ in hops()} == {row["hop_ms"] for row in report_rows()} == {None}


@pytest.mark.parametrize("seed", range(6))
def test_matches_among_other_traffic_are_right_or_left_out(seed):
    rng = random.Random(seed)
    skew_s, events, truth = rng.choice([0, 1.7, -3600, 19_800.25]), [], []
    for at in sorted(rng.uniform(0, 600) for _ in range(100)):
        hop, request = rng.randint(20, 200), rng.randint(5, 400)
        events += [trip(at, hop + request), served(at + skew_s + hop * rng.uniform(0.3, 0.7) / 1000, request)]
        truth.append(hop)
    events += [served(skew_s + rng.uniform(-900, 1500), rng.randint(5, 400)) for _ in range(300)]
    write(*events)
    found = [(hop, true) for (hop, _), true in zip(hops(), truth, strict=True) if hop is not None]
    assert len(found) >= 70
    assert all(hop == true for hop, true in found)


@pytest.mark.parametrize("seed", range(4))
def test_a_period_has_the_matches_that_it_has_in_the_whole(seed):
    rng = random.Random(seed)
    starts = sorted(rng.uniform(0, 60) for _ in range(100))
    write(*(end for at in starts for end in (trip(at, rng.choice([100, 1500])), served(at + 0.02, 60))))
    whole = hops()
    assert {joined for _, joined in whole} == {"match", None}
    with Store.open() as store:
        for first in range(0, 100, 5):
            period = store.where(Filter(since=T0 + starts[first], until=T0 + starts[first + 4]))
            rows = period.query("SELECT hop_ms, joined FROM hops WHERE client_ms IS NOT NULL ORDER BY started_s")
            assert [tuple(row.values()) for row in rows] == whole[first : first + 4]


def test_calls_are_subtracted_before_percentiles_and_classes_kept_apart():
    write(
        *(
            trip(at, client, request_ms=request)
            for at, (client, request) in enumerate([(110, 100), (60, 10), (70, 60)])
        ),
        trip(9, 900, request_ms=1, first_call=True),
        served(99_000, 5000, traffic="third_party"),
        served(99_000, 700, traffic="unclassified"),
    )
    assert [(row["traffic"], row["samples"], row["hop_ms"], row["hop_low_ms"]) for row in report_rows()] == [
        ("own", 3, 10, None),
        ("unclassified", 1, None, None),
        ("third_party", 1, None, None),
    ]


def test_the_interval_lies_between_the_ranks_of_the_sign_test():
    write(*(trip(hop, 82 + hop, request_ms=82) for hop in range(1, 101)))
    [row] = report_rows()
    assert [row[f"hop_{point}"] for point in ("low_ms", "ms", "high_ms", "p95_ms")] == [40, 50, 61, 95]


def test_a_filter_keeps_the_join_and_leaves_out_other_callers():
    write(trip(trip_id=ID, agent="a"), served(7200, trip_id=ID, run_id="server"), served(run_id="server", tool="b"))
    assert values("SELECT hop_ms FROM hops", agent="a") == [(218,)]
    assert values("SELECT count(*), count(hop_ms) FROM hops", run="server") == [(2, 0)]


def test_chained_servers_and_the_proxy_count_a_call_once():
    write(
        trip(trip_id=ID, proxy_event_id="p.1"),
        trip(event_id="p.1"),
        served(0, 82, trip_id=ID),
        served(0, 9, trip_id=ID, tool="inner"),
    )
    assert hops() == [(218, "id")]


def test_named_probes_give_an_estimate_for_their_own_route_only():
    hosted = {"provider": "api.anthropic.com"}
    write(
        *(trip(at, 130, tool="ping", **hosted) for at in range(5)),
        *(served(200_000 + at, 80, tool="ping") for at in range(5)),
        *(served(200_000 + at, 900, tool="ping", traffic="third_party") for at in range(9)),
        call(9),
        trip(9.1, 700, turn_id="t1", **hosted),
        trip(20, 700, tool="direct"),
        trip(30, 700, tool="elsewhere", server="other", **hosted),
    )
    with Store.open() as store:
        assert "probes, if they do no I/O: ping." in text(analysis.report(store, ["hop"]))
    assert not any(row["hop_ms"] for row in report_rows())
    Path("turnmeter.toml").write_text('[hop]\nprobes = ["ping"]\n')
    assert {row["tool"]: row["hop_ms"] for row in report_rows() if row["estimated"]} == {"ping": 50, "search": 50}
    assert "hop 50 ms, estimated" in text(receipt())
    Path("turnmeter.toml").write_text('[hop]\nprobe = "ping"\n')
    with pytest.raises(TurnmeterError, match="unknown field `probe`"):
        report_rows()


def turns(*trips):
    for number in range(5):
        mine = {"turn_id": f"t{number}", "turn_name": "answer"}
        yield turn(10 * number, duration_ms=2000.0, **mine)
        yield from (trip(10 * number + at, **mine, **fields) for at, fields in trips)


@pytest.mark.parametrize(("starts", "saved_ms", "found"), [((0, 0.5, 1), 600, ["hop"]), ((0, 0, 0.01), 200, [])])
def test_calls_side_by_side_save_their_hop_once(starts, saved_ms, found):
    write(*turns(*((at, {"request_ms": 100}) for at in starts)))
    [row] = report_rows("hop_savings")
    assert (row["median_saved_ms"], row["median_share"], row["hop_missing"]) == (saved_ms, saved_ms / 2000, False)
    assert rules() == found


def test_a_saving_with_an_unknown_hop_is_a_lower_bound():
    write(*turns((0, {"request_ms": 100}), (1, {})))
    assert [(row["median_saved_ms"], row["hop_missing"]) for row in report_rows("hop_savings")] == [(200, True)]


@pytest.mark.parametrize(("request_ms", "found"), [(82, ["slow_framework"]), (5, [])])
def test_a_slow_framework_is_not_blamed_on_the_hop(request_ms, found):
    write(*turns((0, {"client_ms": request_ms + 50, "request_ms": request_ms, "handler_ms": 2})))
    assert rules() == found


def test_the_receipt_has_one_row_for_a_tool_run_and_its_call():
    write(
        call(),
        event(ToolRun, 0.6, turn_id="t1", tool="search", duration_ms=320.0),
        trip(0.61, turn_id="t1", request_ms=82),
        trip(1, turn_id="t1"),
        event(ToolRun, 1.5, turn_id="t1", tool="local", duration_ms=9.0),
        call(2, cache_break="history_rewritten", rewritten_message=3),
    )
    [rows] = [table.rows for table in receipt().tables if table.name == "tool_runs"]
    assert [(row["duration_ms"], row["hop_ms"]) for row in rows] == [(320, 218), (300, None), (9, None)]
    for line in ("ran 320 ms (hop 218 ms)", "ran 300 ms (hop unknown)", "the history was rewritten at message 3"):
        assert line in text(receipt())


def imported(**fields):
    line = {"type": "served", "turnmeter": 1, "tool": "search", "started_at": T0, "request_ms": 82, "traffic": "own"}
    return import_file(io.BufferedReader(io.BytesIO(f"noise\nINFO {json.dumps(line | fields)}\n".encode())))


@pytest.mark.parametrize(
    "spelling",
    [
        {"started_at": int(T0 * 1000)},
        {"started_at": "2026-05-28T22:26:40.000+02:00"},
        {"request_ms": "82.0", "traffic": "OWN", "trip_id": None, "run_id": None},
        {"argument_chars": "12", "result_chars": 340.0},
    ],
)
def test_a_line_written_by_hand_is_read_once(spelling):
    assert (imported(**spelling), imported(**spelling)) == (Imported(1, 1, 0), Imported(1, 0, 0))
    assert values("SELECT started_s, request_ms, traffic FROM hops") == [(T0, 82, "own")]


@pytest.mark.parametrize("fault", [{"request_ms": -1}, {"traffic": "mine"}, {"started_at": "noon"}, {"tool": None}])
def test_a_wrong_line_is_counted_as_damaged(fault):
    assert imported(**fault) == Imported(0, 0, 1)


def test_text_in_a_line_written_by_hand_is_not_stored(data_dir):
    assert imported(tool="PLANTED a", trip_id="PLANTED", error_type="PLANTED b", arguments="PLANTED").added == 1
    assert_no_marker(stored_bytes(data_dir))


@pytest.mark.parametrize(
    ("header", "clocks"),
    [
        ("cdn;dur=9, mcp-request;dur=82.4, mcp-handler;dur=0.4", (82.4, 0.4)),
        ('MCP-Request; desc="all"; dur="82"', (82, None)),
        ("mcp-request, x-mcp-request;dur=5, app;dur=7", (None, None)),
        ("mcp-request;dur=-3", (None, None)),
        ("mcp-request;dur=1e999", (None, None)),
    ],
)
def test_only_our_own_server_timing_metrics_are_read(header, clocks):
    (calling := Calling({"name": "ping"}, None)).read_server_timing(header)
    assert (calling.trip.request_ms, calling.trip.handler_ms) == clocks
