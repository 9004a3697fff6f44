"""mini-swe-agent's trajectories."""

import json

import pytest
from support.agent_logs import Mini, calls, command, imported, rows, rules
from support.planted import text


@pytest.fixture
def runs(tmp_path):
    return tmp_path / "runs"


def test_a_commands_output_is_a_tool_result_and_a_complaint_is_a_reask(runs):
    log = Mini().reply("ls").output("ls").reply("one", "two").user(text("complaint")).reply("sleep")
    log.user(text("timeout")).reply("submit").user(text("patch")).save(runs / "a.traj.json")
    imported(runs)
    assert calls("n, cause, layer, cost_usd, duration_ms, tool_result_tokens > 0") == [
        (1, "first", None, 0.25, None, False),
        (2, "tool_result", None, 0.25, None, True),
        (3, "reask", "mini-swe-agent", 0.25, None, True),
        (4, "tool_result", None, 0.25, None, True),
    ]
    assert rows("SELECT tool, duration_ms FROM tool_runs") == [("bash", None)] * 3
    tables = json.loads(command("report", "--json"))["tables"]
    assert tables["turn_latency"]["rows"][0]["model_share"] is None
    assert {row["time_ms"] for row in tables["causes"]["rows"]} == {None}


def test_the_next_task_is_no_compaction(runs):
    for n, name in enumerate("ab"):
        log = Mini(name, after=n * 5)
        for step in range(5):
            log.reply(f"c{step}", tokens=1000 + step * 20_000).output(f"c{step}")
        log.save(runs / name / f"{name}.traj.json")
    imported(runs)
    assert rows("SELECT turns, calls FROM sessions") == [(1, 5)] * 2
    assert rows("SELECT count(*) FROM compactions") == [(0,)]
    assert not rules() & {"loop", "history_rewritten", "system_changed"}


def test_version_2_keeps_a_malformed_reply_with_its_complaint_and_it_is_billed(runs):
    log = Mini()
    complaint = {"interrupt_type": "FormatError", "response": log.response({"content": text("no call")})}
    log.lines.append({"role": "user", "content": text("complaint"), "extra": complaint})
    asked = {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "bash", "arguments": text("ls")}}]}
    log.lines.append(asked | {"extra": {"response": log.response(asked), "timestamp": log.time()}})
    log.lines.append({"role": "tool", "tool_call_id": "c", "content": "ok", "extra": {"timestamp": log.time()}})
    said = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text("reply")}]}
    response = {"object": "response", "id": "1", "status": "completed", "output": [said]}
    log.lines.append(response | {"usage": {"input_tokens": 9, "output_tokens": 1}, "extra": {"timestamp": log.time()}})
    log.lines.append({"role": "exit", "content": text("patch")})
    log.save(runs / "a.traj.json")
    imported(runs)
    assert calls("cause, input_tokens") == [("first", 1000), ("reask", 1000), ("tool_result", 9)]
    assert rows("SELECT tool, duration_ms FROM tool_runs") == [("bash", 1000)]


def test_replies_without_their_responses_are_calls_of_unknown_cost(runs):
    log = Mini().reply("ls").output("ls").reply("submit")
    log.lines = [{"role": line["role"], "content": line["content"]} for line in log.lines]
    log.save(runs / "a.traj.json")
    imported(runs)
    assert calls("cause, cost_usd") == [("first", None), ("tool_result", None)]


def test_a_time_that_cannot_be_true_is_taken_as_unknown(runs):
    log = Mini().reply("ls").output("ls").reply("submit")
    log.lines[-1]["extra"]["response"]["created"] *= 1000
    log.save(runs / "a.traj.json")
    imported(runs)
    assert rows("SELECT count(*), max(started_s) - min(started_s) < 60 FROM calls") == [(2, True)]
