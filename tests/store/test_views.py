import json
import random
from pathlib import Path

import pytest
from support import sql, turnmeter
from support.events import PRICES, RUN, T0, call, event, failed, query, turn, values, write

from turnmeter.events.calls import Amendment, Usage
from turnmeter.events.turns import ToolRun


@pytest.fixture(autouse=True)
def _prices(data_dir):
    Path("turnmeter.toml").write_text(PRICES)


def test_calls_are_numbered_across_processes_and_embeddings_are_not():
    embedding = {"embedding": True, "cause": None, "tokens": (1000, None)}
    write(call(3, cause="tool_result"), call(1, **embedding), call(9, turn_id=None, **embedding))
    write(call(0), call(2, turn_id="t2"))
    assert values("SELECT turn_id, n FROM calls ORDER BY started_at") == [
        ("t1", 1),
        ("t1", None),
        ("t2", 1),
        ("t1", 2),
        (None, None),
    ]
    assert values("SELECT calls, round(cost_usd, 6), cost_missing FROM turns WHERE turn_id = 't1'") == [(2, 1.4, False)]


def test_nested_turns_roll_up_with_or_without_their_ends():
    inner = {"turn_id": "c", "turn_name": "inner", "outer_turn_ids": ("a", "b")}
    write(call(0, turn_id="a"), call(1, **inner), call(2, **inner), turn(0, turn_id="a", duration_ms=9000.0))
    write(turn(20, turn_id="empty"))
    assert values("SELECT turn_id, turn_name, parent_turn_id, calls, duration_ms, ended FROM turns ORDER BY 1") == [
        ("a", "answer", None, 3, 9000, True),
        ("b", None, "a", 2, 1500, False),
        ("c", "inner", "b", 2, 1500, False),
        ("empty", "answer", None, 0, 1000, True),
    ]


def test_a_background_response_is_billed_once():
    def poll(at, response_id, output):
        usage = Usage(input_tokens=100, output_tokens=output)
        return event(Amendment, at, response_id=response_id, model="m", usage=usage, stop_reason="completed")

    write(call(0, None, response_id="queued", stop_reason="queued"), call(1, response_id="streamed"))
    write(
        poll(5, "queued", 20), poll(4, "queued", 5), poll(6, "streamed", 10), poll(7, "alone", 30), poll(8, "alone", 30)
    )
    assert values("SELECT response_id, n, stop_reason, round(cost_usd, 6) FROM calls ORDER BY started_at") == [
        ("queued", 1, "completed", 0.3),
        ("streamed", 2, "completed", 0.2),
        ("alone", None, "completed", 0.4),
    ]
    [totals] = json.loads(turnmeter("report", "--json", "--run", RUN).stdout)["tables"]["totals"]["rows"]
    assert (totals["cost_usd"], totals["cost_missing"]) == (0.9, False)


def test_only_the_call_before_a_reask_in_its_own_conversation_is_rejected():
    a, b = {"conversation_id": "a"}, {"conversation_id": "b"}
    write(call(0, **a), call(1, **b), failed(2, cause="reask", **a), call(3, cause="transport_retry", **a))
    assert values("SELECT rejected FROM calls ORDER BY n") == [(True,), (False,), (False,), (False,)]


def test_the_input_split_adds_up_to_the_providers_count():
    rng, sizes = random.Random(1), ("catalog", "system", "history", "tool_result", "agent_message", "new_input")
    calls = [
        call(
            tokens=(rng.choice((0, 1, rng.randrange(10**6))), 1),
            media_count=rng.randrange(2),
            server_history=rng.random() < 0.3,
            **{f"{name}_chars": rng.choice((0, rng.randrange(10**5))) + (name == "system") for name in sizes},
        )
        for _ in range(500)
    ]
    write(*calls)
    for whole, *parts in values(
        f"SELECT input_tokens, {', '.join(f'{name}_tokens' for name in (*sizes, 'media'))} FROM calls"
    ):
        assert sum(parts) == whole
        assert all(part >= 0 and isinstance(part, int) for part in parts)


def test_media_and_hidden_history_get_what_the_text_leaves_over():
    text = {"tokens": (1000, 1), "system_chars": 300, "new_input_chars": 100}
    write(call(0, **text), call(1, media_count=1, **text), call(2, server_history=True, **text), call(3))
    assert values("SELECT system_tokens, history_tokens, new_input_tokens, media_tokens FROM calls ORDER BY n") == [
        (750, 0, 250, 0),
        (75, 0, 25, 900),
        (75, 900, 25, 0),
        (None, None, None, None),
    ]


@pytest.mark.parametrize(
    ("filter", "calls", "turns"),
    [
        ({"run": "latest"}, [("t2", 1)], [("t2", 1)]),
        ({"run": RUN}, [("t1", 1), ("t1", 2)], [("t1", 2)]),
        ({"since": T0 + 1, "until": T0 + 100}, [("t1", 2)], [("t1", 2)]),
        ({"agent": "o'brien"}, [("t1", 1)], [("t1", 2)]),
        ({"model": "big_*"}, [("t1", 2)], [("t1", 2)]),
        ({"labels": {"$ten'ant": "a"}}, [("t2", 1)], [("t2", 1)]),
        ({"agent": "' OR true --"}, [], []),
        ({"agent": "FROM turns"}, [], []),
    ],
)
def test_a_filter_picks_calls_and_keeps_their_turns_whole(filter, calls, turns):
    write(call(0, agent="o'brien"), call(1, model="big_one"), turn(), event(ToolRun, 0.7, turn_id="t1", tool="search"))
    write(call(100, turn_id="t2", run_id="later", model="bigger", labels={"$ten'ant": "a"}))
    assert values("SELECT turn_id, n FROM calls ORDER BY 1, 2", **filter) == calls
    assert values("SELECT turn_id, calls FROM turns", **filter) == turns


def test_the_sql_command():
    write(call(tool_calls=("a",)), event(ToolRun, turn_id="t1", tool="search", duration_ms=5.0))
    assert sql("select started_at, tool_calls, 1.5 as x, 2 as x, '$x' as d from CALLS;") == [
        {"started_at": "2026-05-28T20:26:40Z", "tool_calls": ["a"], "x": 1.5, "x_1": 2, "d": "$x"}
    ]
    assert sql("select tool from turns, tool_runs where started_s < epoch(now())") == [{"tool": "search"}]
    assert sql("select now() as t")[0]["t"].endswith("Z")
    assert max(map(len, turnmeter("sql", "select * from calls").stdout.splitlines())) <= 80
    assert "nonsense" in turnmeter("sql", "select nonsense from calls", status=2).stderr


def test_counts_too_large_for_the_engine_do_not_stop_a_report():
    write(call(0, (2**63 - 1, 2**63 - 1), system_chars=2**63 - 1, catalog_chars=2**63 - 1), call(1, (2**70, 1)))
    assert len(query("SELECT * FROM calls")) == 2
    assert "2 calls" in turnmeter("report").stdout


@pytest.mark.parametrize(("marked_ms", "whole_ms"), [(0.2, 2500.0), (2499.7, 2499.7), (4000.0, 4000.0)])
def test_a_turn_lasts_until_its_last_call_has_ended(marked_ms, whole_ms):
    write(turn(duration_ms=marked_ms), call(2, duration_ms=500.0))
    assert values("SELECT duration_ms FROM turns") == [(whole_ms,)]


def test_a_label_matches_only_itself():
    labels = [{"k": "v"}, {"k": "v2"}, {"ak": "v"}, {'x,"k': "v"}, {"a": '","k":"v'}, {"k": 'é"\\\0\n'}, {"k": ""}, {}]
    write(*(call(n, turn_id=f"t{n}", labels=each) for n, each in enumerate(labels)))
    for n, each in enumerate(labels[:-1]):
        assert values("SELECT turn_id FROM calls", labels=each) == [(f"t{n}",)]
