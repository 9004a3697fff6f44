"""Each framework runs the same chat, unchanged, under a cap of three calls a turn."""

import json
import os
import sys
from pathlib import Path

import pytest
from support import turnmeter
from support.environments import python_with
from support.events import query
from support.planted import assert_no_marker, stored_bytes, text
from support.provider import Call, Say

from turnmeter.hooks.libraries import load_all

PROGRAMS = Path(__file__).with_name("programs")
QUIET = {
    "AGNO_TELEMETRY": "false",
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "DO_NOT_TRACK": "1",
    "HAYSTACK_TELEMETRY_ENABLED": "False",
    "HF_HUB_OFFLINE": "1",
    "MSWEA_COST_TRACKING": "ignore_errors",
    "MSWEA_SILENT_STARTUP": "1",
}
LOOKUP, ANSWER = Call("lookup", {"order": text("arguments")}), Say(text("reply"))


def run(framework, provider, tmp_path, *script):
    """The program's outcome for each input, and each turn's calls."""
    provider.play(*script)
    python = sys.executable if framework == "llama_index" else python_with(framework)
    urls = dict.fromkeys(("OPENAI_BASE_URL", "OPENAI_API_BASE"), provider.url + "/v1")
    keys = dict.fromkeys(("OPENAI_API_KEY", "GOOGLE_API_KEY"), "key")
    env = os.environ | QUIET | urls | keys | {"GOOGLE_GEMINI_BASE_URL": provider.url, "HOME": str(tmp_path)}
    done = turnmeter("run", "--max-calls", 3, "--", python, PROGRAMS / f"on_{framework}.py", env=env)
    assert "could not be hooked" not in done.stderr
    assert "internal_error" not in done.stderr
    assert_no_marker(stored_bytes(tmp_path / ".turnmeter") + turnmeter("report", "--json").stdout)
    turns = {}
    for call in query("SELECT * FROM calls ORDER BY started_at"):
        turns.setdefault(call["root_turn_id"], []).append(call)
    return json.loads(Path("outcomes.json").read_text()), list(turns.values())


def causes(turns):
    return [[call["cause"] for call in calls] for calls in turns]


def names_its_setting(call):
    return any(layer.name == call["layer"] and layer.cause == "reask" for each in load_all() for layer in each.layers)


@pytest.mark.parametrize(
    ("framework", "agent", "sessions", "rejected"),
    [
        ("agent_framework", "support", 1, Call("lookup", {"wrong": 1})),
        ("agno", "support", 1, Call("lookup", {"wrong": 1})),
        ("crewai", "support", 5, Say("Rejected.")),
        ("google_adk", "support", 1, Call("lookup", {"wrong": 1})),
        ("haystack", None, 1, Call("lookup", {"wrong": 1})),
        ("llama_index", "support", 1, Call("lookup", {"wrong": 1})),
        ("strands", "support", 1, Call("lookup", {"wrong": 1})),
    ],
)
def test_each_message_is_a_turn_and_a_stop_touches_no_other(provider, tmp_path, framework, agent, sessions, rejected):
    script = [LOOKUP, ANSWER, *[LOOKUP] * 6, ANSWER, rejected, ANSWER]
    outcomes, turns = run(framework, provider, tmp_path, *script)
    assert outcomes == ["answered", "stopped", "stopped", "answered", "answered"]
    runaway = ["first", "tool_result", "tool_result"]
    assert causes(turns) == [["first", "tool_result"], runaway, runaway, ["first"], ["first", "reask"]]
    assert names_its_setting(turns[-1][-1])
    calls = [call for calls in turns for call in calls]
    assert {(call["agent"], call["inferred"]) for call in calls} == {(agent, False)}
    assert len({call["session_id"] for call in calls}) == sessions
    runs = query("SELECT * FROM tool_runs WHERE turn_id = '{}'".format(turns[0][0]["turn_id"]))
    assert [(each["tool"], each["estimated"], each["duration_ms"] >= 50) for each in runs] == [("lookup", False, True)]


def test_a_task_of_mini_swe_agent_is_a_turn(provider, tmp_path):
    command, submit = (
        Call("bash", {"command": f"echo {word}"}) for word in (text("command"), "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT")
    )
    outcomes, turns = run("minisweagent", provider, tmp_path, *[command] * 3, command, ANSWER, submit)
    assert outcomes == ["stopped", "answered"]
    assert causes(turns) == [["first", "tool_result", "tool_result"], ["first", "tool_result", "reask"]]
    assert names_its_setting(turns[-1][-1])
    assert query("SELECT DISTINCT tool, estimated, error_type FROM tool_runs") == [
        {"tool": "bash", "estimated": False, "error_type": None}
    ]


def test_a_message_to_aider_is_a_turn_and_a_stop_does_not_end_the_chat(provider, tmp_path):
    Path("a.py").write_text("x = 1\n")
    unmatched = Say(f"a.py\n```python\n<<<<<<< SEARCH\n{text('edit')}\n=======\nx = 2\n>>>>>>> REPLACE\n```\n")
    outcomes, turns = run("aider", provider, tmp_path, *[unmatched] * 6, ANSWER)
    assert outcomes == ["stopped", "answered", "answered"]
    assert causes(turns) == [["first", "reask", "reask"]] * 2 + [["first"]]
    assert names_its_setting(turns[0][-1])
    assert len({call["session_id"] for calls in turns for call in calls}) == 1
