"""The series that pictures draw."""

import random
from pathlib import Path

import pytest
from support.events import PRICES, call, event, failed, turn, write
from support.hops import trip

from turnmeter.analysis.dashboard import dashboard, pictured_receipt
from turnmeter.events.calls import ToolResult
from turnmeter.events.turns import ToolRun
from turnmeter.store import Store


@pytest.fixture(autouse=True)
def prices():
    Path("turnmeter.toml").write_text(PRICES + "".join(PRICES.replace('"m"', f'"m{n}"') for n in range(9)))


def rows(report, name, *keys):
    [table] = [table for table in report.tables if table.name == name]
    return [tuple(row.get(key) for key in keys) for row in table.rows]


@pytest.mark.parametrize("span_s", [0, 45, 86_400, 10 * 365 * 86_400])
def test_series_are_bounded_and_add_up_to_the_totals(span_s):
    rng = random.Random(span_s)
    tokens = [(rng.randrange(1, 9000), 7) for _ in range(3000)]
    write(
        *(call(rng.uniform(0, span_s), each, turn_id=f"t{n // 2}", model=f"m{n % 9}") for n, each in enumerate(tokens))
    )
    with Store.open() as store:
        overview = dashboard(store, ["cost"]).pages["overview"]
    costs, points = rows(overview, "cost_over_time", "cost_usd"), rows(overview, "calls_against_tokens", "turns")
    assert sum(cost for (cost,) in costs) == pytest.approx(sum(each / 1000 + 0.07 for each, _ in tokens))
    assert sum(turns for (turns,) in points) == 1500
    assert len(costs) <= 61 * 6
    assert len(points) < 50


def test_a_loop_and_a_runaway_context_stand_apart_and_have_receipts():
    usual = [call(n, turn_id=f"usual{n}") for n in range(9)]
    loop = [call(20 + n, turn_id="loop", tool_results=(ToolResult(tool="t", chars=1, repeats=n),)) for n in range(6)]
    write(*usual, *loop, call(40, (90_000, 10), turn_id="runaway"))
    with Store.open() as store:
        pages = dashboard(store, receipts=1)
    assert rows(pages.pages["overview"], "calls_against_tokens", "kind", "calls", "tokens", "turns") == [
        ("runaway context", 1, 90_010, 1),
        ("loop", 6, 660, 1),
        ("turn", 1, 110, 9),
    ]
    assert set(pages.receipts) == {"loop", "runaway"}


def test_a_waterfall_has_calls_backoff_tool_runs_and_hops_and_the_context_adds_up():
    write(
        failed(0),
        call(1.1, cause="transport_retry", wait_ms=1000.0, catalog_chars=300, new_input_chars=100),
        event(ToolRun, 1.6, turn_id="t1", tool="search", duration_ms=400.0),
        trip(1.65, 300.0, request_ms=80.0, turn_id="t1"),
        call(2, (250, 5), cause="tool_result", wait_ms=400.0, cache_break="tools_changed"),
        turn(duration_ms=2500.0),
    )
    with Store.open() as store:
        receipt = pictured_receipt(store, "t1")
    assert rows(receipt, "waterfall", "lane", "kind", "start_ms", "duration_ms") == [
        (0, "first", 0, 100),
        (1, "backoff", 100, 1000),
        (1, "transport_retry", 1100, 500),
        (2, "tool run", 1600, 400),
        (2, "hop", 1600, 220),
        (3, "tool_result", 2000, 500),
    ]
    assert next(table.rows for table in receipt.tables if table.name == "context_growth") == [
        {"position": 2, "cache_break": None, "tokens": 100, "catalog": 75, "input": 25},
        {"position": 3, "cache_break": "tools_changed", "tokens": 250, "other": 250},
    ]


def test_a_system_prompt_keeps_its_size_as_dense_results_arrive():
    write(
        call(0, (110, 5), system_chars=400, new_input_chars=40),
        call(1, (1110, 5), cause="tool_result", system_chars=400, history_chars=40, tool_result_chars=1000),
    )
    with Store.open() as store:
        assert rows(pictured_receipt(store, "t1"), "context_growth", "system") == [(100,), (100,)]
