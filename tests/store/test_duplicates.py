"""A program that is both recorded and instrumented with OpenTelemetry."""

import sys

import pytest
from support import ROOT, turnmeter
from support.events import call, event, turn, values, write
from support.spans import receiver

from turnmeter import analysis
from turnmeter.events.turns import ToolRun
from turnmeter.store import Store

TURNS = "SELECT turn_id, calls FROM turns ORDER BY turn_id"
TOOL_RUNS = "SELECT turn_id, tool FROM tool_runs ORDER BY started_at, turn_id"


def told(span_id):
    return {"turn_id": "trace", "trace_id": "trace", "span_id": span_id, "instrumentor": "library"}


def tool_run(at, duration_ms, tool="search", **fields):
    return event(ToolRun, at, **{"turn_id": "t1", "tool": tool, "duration_ms": duration_ms} | fields)


def recorded_and_told():
    spans = call(0.1, source="otlp", duration_ms=600.0, **told("1")), turn(0.05, **told("2"))
    return [call(0.11), turn(), *spans]


def test_a_real_agent_has_one_turn_and_one_tool_run():
    with receiver() as (_, url):
        turnmeter("run", "--", sys.executable, ROOT / "tests/otlp/instrumented.py", url, "langchain")
    assert values("SELECT (SELECT count(*) FROM stored_turn), (SELECT count(*) FROM stored_tool_run)") == [(2, 2)]
    assert values("SELECT calls FROM turns") == [(2,)]
    assert values("SELECT tool, span_id FROM tool_runs") == [("lookup", None)]


@pytest.mark.parametrize(("at", "duration_ms"), [(0.69, 120.0), (0.71, 80.0), (0.71, 120.0), (0.69, 9.5)])
def test_spans_that_overlap_what_was_recorded_count_once(at, duration_ms):
    write(*recorded_and_told(), tool_run(0.7, 100.0), tool_run(at, duration_ms, **told("3")))
    assert (values(TURNS), values(TOOL_RUNS)) == ([("t1", 1)], [("t1", "search")])
    with Store.open() as store:
        assert analysis.receipt(store).title.startswith("turn t1")


def test_a_tool_run_that_only_a_span_tells_of_counts():
    spans = tool_run(0.7, 100.0, "mail", **told("3")), tool_run(0.9, 50.0, **told("4"))
    write(*recorded_and_told(), tool_run(0.7, 100.0), *spans)
    assert values(TOOL_RUNS) == [("t1", "search"), ("trace", "mail"), ("trace", "search")]


def test_another_programs_trace_at_the_same_moment_counts():
    spans = call(0.1, (7, 7), source="otlp", **told("1")), turn(**told("2")), tool_run(0.7, 100.0, **told("3"))
    write(call(0.1), turn(), tool_run(0.7, 100.0), *spans)
    assert (values(TURNS), len(values(TOOL_RUNS))) == ([("t1", 1), ("trace", 1)], 2)


def test_a_trace_with_no_calls_is_a_turn():
    write(call(), turn(), turn(**told("1")))
    assert values(TURNS) == [("t1", 1), ("trace", 0)]


def test_a_span_that_is_not_counted_takes_no_model_time():
    wrapper = call(0, source="otlp", duration_ms=900.0, **told("1"))
    write(wrapper, call(0.2, source="otlp", parent_span_id="1", **told("2")), call(2, (7, 7), **told("3")))
    assert values("SELECT model_ms FROM selected_turns") == [(1000,)]
