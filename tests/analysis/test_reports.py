import json
from pathlib import Path

import pytest
from support import turnmeter
from support.events import PRICES, RUN, call, event, failed, text, turn, write

from turnmeter import analysis
from turnmeter.events.calls import ToolResult
from turnmeter.events.turns import Breach, Gap, ToolRun
from turnmeter.report import figure
from turnmeter.store import Store


@pytest.fixture(autouse=True)
def _prices(data_dir):
    Path("turnmeter.toml").write_text(PRICES)


def tables(*arguments):
    return {name: table["rows"] for name, table in json.loads(turnmeter(*arguments, "--json").stdout)["tables"].items()}


def receipt(prefix=None):
    with Store.open() as store:
        return analysis.receipt(store, prefix)


def test_a_receipt():
    sizes = {"agent": "support", "catalog_chars": 600, "system_chars": 300, "new_input_chars": 100}
    answer = ToolResult(tool="search_orders", chars=14_000)
    retry = {"cause": "transport_retry", "layer": "openai", "provoked_by": "429", "wait_ms": 1000.0}
    write(
        failed(0, 429, error_type="rate_limit", **sizes),
        call(1.1, tool_calls=("search_orders",), **retry, **sizes),
        event(ToolRun, 1.6, turn_id="t1", tool="search_orders", duration_ms=600.0, result_chars=14_000),
        call(2.2, cause="tool_result", tool_results=(answer,), **sizes),
        call(2.7, cause="reask", layer="instructor", **sizes),
        turn(duration_ms=3200.0, agent="support"),
    )
    assert turnmeter("show").stdout.startswith("""\
turn t1  answer  support
4 calls   3.2 s   $0.6000   300 tokens in, 30 out
m   2026-05-28 20:26:40 UTC   run 20260528-202640-a3f9
session st1

#  cause            result             in  cached  out    time     cost
1  first            429 rate_limit      -       -    -  100 ms        -
     openai waited 1.0 s and retried
2  transport_retry  -> search_orders  100       -   10  500 ms  $0.2000
     search_orders ran 600 ms, returned 14,000 characters
3  tool_result      rejected          100       -   10  500 ms  $0.2000
     instructor asked again
4  reask            stop              100       -   10  500 ms  $0.2000

origin            tokens     cost  share
output                30  $0.3000    50%
tool definitions     180  $0.1800    30%
system prompt         90  $0.0900    15%
user input            20  $0.0201     3%
tool results          10  $0.0099     2%
  search_orders       10  $0.0099     2%
Estimated. A message is charged on every call that carried it.

time:  model 1.6 s   backoff 1.0 s   tools and the rest 600 ms
2 of 4 calls were repeats: $0.4000 and 2.0 s.

1. openai retried failed calls (1.5 s)
""")


def test_time_in_which_calls_overlap_counts_once():
    inner = {"turn_id": "inner", "outer_turn_ids": ("t1",)}
    write(call(0), call(0.1), call(0.2, **inner), turn(duration_ms=2000.0))
    assert tables("show")["time_split"] == [{"part": "model", "ms": 700}, {"part": "tools and the rest", "ms": 1300}]


def test_a_turn_is_found_by_prefix_and_the_default_is_the_latest_outermost():
    write(call(0, turn_id="ab12"), call(1, turn_id="ab34"), call(2, turn_id="cd56", outer_turn_ids=("ef78",)))
    assert [receipt(prefix).title.split()[1] for prefix in ("AB1", "c", "e", None)] == ["ab12", "cd56", "ef78", "ef78"]
    assert "killed or still running" in text(receipt("ab1"))
    assert "ab12 and ab34" in turnmeter("show", "ab", status=2).stderr
    assert "No turn's id" in turnmeter("show", "%", status=2).stderr


def test_a_turn_that_was_stopped_before_any_call_has_a_receipt():
    write(event(Breach, turn_id="t1", limit="usd", allowed=0.5, stopped=True), turn(error_type="BudgetExceeded"))
    assert "stopped by the budget of $0.5000" in text(receipt())
    assert "stopped by its usd budget" in turnmeter("report", "stops").stdout


def test_totals_count_a_nested_call_once_and_tables_add_up():
    inner = {"turn_id": "inner", "turn_name": "lookup", "outer_turn_ids": ("t1",), "agent": "helper"}
    write(call(0, labels={"tenant": "a"}), call(1, **inner), call(2, (1000, None), embedding=True, cause=None), turn())
    found = tables("report", "--by", "label:tenant")
    assert [found["totals"][0][key] for key in ("turns", "calls", "embeddings", "cost_usd")] == [1, 2, 1, 1.4]
    for name in ("cost_by_model", "cost_by_agent", "cost_by_group"):
        assert sum(row["cost_usd"] for row in found[name]) == pytest.approx(1.4)
    assert [(row["group_key"], row["cost_usd"]) for row in found["cost_by_group"]] == [("(none)", 1.2), ("a", 0.2)]
    assert sum(row["calls"] for row in found["calls_per_turn"]) == 2


@pytest.mark.parametrize(
    ("by", "groups"),
    [("day", ["2026-05-28", "2026-05-29"]), ("run", [RUN, "later"]), ("model", ["m"]), ("agent", ["(none)", "a"])],
)
def test_grouping(by, groups):
    write(call(), call(86_400, turn_id="t2", run_id="later", agent="a"))
    found = tables("report", "--by", by)
    for name in ("calls_per_turn", "cost_by_group", "turn_latency", "call_latency", "turn_endings"):
        assert [row["group_key"] for row in found[name]] == groups


def test_percentiles_come_with_their_sample_size():
    write(*(call(ms, turn_id=f"t{ms}", duration_ms=float(ms)) for ms in range(1, 101)), failed(duration_ms=999.0))
    [row] = tables("report", "latency")["call_latency"]
    assert [row[key] for key in ("calls", "max_ms", "p95_ms", "median_ms")] == [100, 100, 95, 50]


def test_unknown_is_never_shown_as_zero():
    write(failed(), call(1, None, cause="resend"))
    assert [tables("report")["totals"][0][key] for key in ("input_tokens", "cost_usd")] == [None, None]
    assert "cost unknown   tokens unknown" in text(receipt())
    assert tables("show")["turn"][0]["cost_usd"] is None


def test_recorded_names_stay_text_within_80_columns():
    name = "[bold red]\x1b[2J\u202e\n漢字:smile:" + "x" * 200
    named = {"turn_name": name, "agent": name, "labels": {name: name}}
    write(call(model=name, tool_calls=(name,), **named), call(1, cause="resend", layer=name, provoked_by=name, **named))
    for command in ("report", "show"):
        output = turnmeter(command).stdout
        assert "[bold red]\\x1b[2J\\u202e" in output
        assert all(line.isprintable() and len(line) + line.count("漢") * 2 <= 80 for line in output.split("\n"))


def test_no_data_is_not_a_clean_report():
    assert "Nothing is recorded" in turnmeter("report", status=2).stderr
    write(call(), event(Gap, kind="lost", reason="disk_full"))
    assert "matches the filter" in turnmeter("report", "--model", "other", status=2).stderr
    assert "Nothing in this period" in turnmeter("show", "--since", "1h", status=2).stderr


@pytest.mark.parametrize("option", [("--since", "01/02/2026"), ("--label", "a"), ("--by", "colour"), ("nonsense",)])
def test_a_bad_option_is_named(option):
    assert repr(option[-1]) in turnmeter("report", *option, status=2).stderr


def test_the_summary_covers_one_run():
    write(call(), call(1, cause="reask"), call(9, turn_id="t2", run_id="later"))
    write(event(Gap, run_id="unseen", kind="not_observed", reason="grpc"))
    shown = text(analysis.run_summary(RUN))
    assert shown.startswith("turnmeter: 1 turn   2 calls (1 repeat)   $0.4000\n200 tokens in, 20 out\n\n1. Answers")
    assert f"turnmeter report --run {RUN}" in shown
    assert [finding.rule for finding in analysis.run_summary("unseen").findings] == ["not_observed"]
    assert analysis.run_summary("silent") is None


@pytest.mark.parametrize(
    ("value", "unit", "shown"),
    [
        (0.996, "share", ">99%"),
        (0.004, "share", "<1%"),
        (1, "share", "100%"),
        (2e-5, "usd", "$0.000020"),
        (0, "usd", "$0"),
    ],
)
def test_rounding_never_turns_almost_into_all_or_nothing(value, unit, shown):
    assert figure(value, unit) == shown
