"""Claude Code's logs, and the ways in which reading them goes wrong."""

import json
import os

import pytest
from support.agent_logs import Claude, calls, imported, rows, rules
from support.planted import text

SESSION = "0b23371a-ce2e-4b1c-81a0-44af5d94d9ce"


@pytest.fixture
def project(tmp_path):
    return tmp_path / "claude/projects/p"


def test_the_lines_of_one_message_are_one_call_with_the_counts_of_the_last(project):
    log = Claude(SESSION).user().reply("m1", output=1).use("m1", output=2).result("m1", "x" * 400)
    log.use("m1", "Read", call="toolu_2", output=90).result("2", "y" * 100).reply("m2").save(project / "s.jsonl")
    imported(project)
    assert calls("session_id, cause, input_tokens, output_tokens, tool_calls") == [
        (SESSION, "first", 20_503, 90, ["Bash", "Read"]),
        (SESSION, "tool_result", 20_503, 50, []),
    ]
    runs = rows("SELECT tool, duration_ms, result_chars, estimated FROM tool_runs ORDER BY started_at")
    assert runs == [("Bash", 1000, 400, False), ("Read", 1000, 100, False)]


def test_only_a_new_input_opens_a_turn(project):
    log = Claude().user().use("m1", "Skill").result("m1").user(isMeta=True).use("m2").result("m2", failed=True)
    log.user("[Request interrupted by user]").user("Output: what a person may type").reply("m3")
    log.reply("none", model="<synthetic>").save(project / "s.jsonl")
    imported(project)
    assert calls("n, cause") == [(1, "first"), (2, "tool_result"), (1, "first")]


def test_a_failed_command_is_no_reask_but_a_malformed_call_is(project):
    log = Claude().user().use("m1").result("m1", "Exit code 1\nerror: expected ';'", failed=True).use("m2")
    log.result("m2", "<tool_use_error>InputValidationError: command is missing", failed=True).reply("m3")
    log.save(project / "s.jsonl")
    imported(project)
    assert calls("cause") == [("first",), ("tool_result",), ("reask",)]
    assert rows("SELECT error_type FROM tool_runs") == [("tool_error",)] * 2


@pytest.mark.parametrize("renamed", [False, True])
def test_a_resumed_session_does_not_count_the_lines_that_it_copied(project, renamed):
    first = Claude("a").user().use("m1").result("m1").reply("m2").save(project / "a.jsonl")
    resumed = Claude("b", after=60)
    resumed.lines = [line | {"sessionId": "b" if renamed else "a"} for line in first.lines]
    resumed.user().reply("m3").save(project / "b.jsonl")
    os.utime(project / "a.jsonl", (1, 1))
    assert imported(project)["calls"] == 3
    assert rows("SELECT turns, calls FROM sessions ORDER BY calls") == [(1, 1), (1, 2)]
    assert rows("SELECT count(*) FROM tool_runs") == [(1,)]


def explorer(name, after):
    log = Claude(agent=name, after=after).user(text("task"))
    for n in range(4):
        log.use(f"{name}{n}", "Read", {"file": n}, read=n * 30_000).result(f"{name}{n}", f"file {n}")
    return log.reply(f"{name}4", read=120_000)


@pytest.mark.parametrize("kept_in", ["folder", "beside", "progress", "both", "side chain"])
def test_a_sub_agent_counts_once_in_its_callers_turn_wherever_it_is_kept(project, kept_in):
    log = Claude().user().use("m1", "Task", {"subagent_type": "Explore", "prompt": text("task")})
    agent = explorer("a1", after=2)
    if kept_in in ("folder", "beside", "both"):
        agent.save(project / ("" if kept_in == "beside" else "s/subagents") / "agent-a1.jsonl")
    log.step = 0
    for line in agent.lines:
        if kept_in in ("progress", "both"):
            log.add("progress", data={"type": "agent_progress", "agentId": "a1", "message": line})
        elif kept_in == "side chain":
            log.lines.append(line | {"agentId": None})
    log.seconds, log.step = 20, 1
    log.result("m1").reply("m2").user().reply("m3").save(project / "s.jsonl")
    imported(project)
    assert calls("agent, n") == [
        ("claude-code", 1),
        *[("Explore", n) for n in range(2, 7)],
        ("claude-code", 7),
        ("claude-code", 1),
    ]
    assert rows("SELECT sender, recipient, state, chars, wait_ms FROM deliveries") == [
        ("claude-code", "Explore", "shown", len(text("task")), 9000)
    ]


def test_sub_agents_that_follow_each_other_and_read_the_same_files_are_no_compaction_and_no_loop(project):
    log = Claude().user()
    for n in range(3):
        log.use(f"m{n}", "Agent", {"subagent_type": "Explore", "prompt": "as it was before a hook changed it"})
        log.seconds = explorer(f"a{n}", log.seconds).save(project / f"s/subagents/agent-a{n}.jsonl").seconds
        log.result(f"m{n}", toolUseResult={"agentId": f"a{n}"})
    log.reply("m9").save(project / "s.jsonl")
    imported(project)
    assert rows("SELECT count(*) FROM calls WHERE agent = 'Explore'") == [(15,)]
    assert rows("SELECT count(*) FROM compactions") == [(0,)]
    assert "loop" not in rules()


@pytest.mark.parametrize("edits", [False, True])
def test_the_same_result_again_is_a_loop_unless_something_was_done_in_between(project, edits):
    log = Claude().user()
    for n in range(4):
        log.use(f"m{n}", arguments={"command": "pytest"}).result(f"m{n}", "1 failed")
        if edits:
            log.use(f"e{n}", "Edit").result(f"e{n}")
    log.reply("m9").save(project / "s.jsonl")
    imported(project)
    assert ("loop" in rules()) != edits


@pytest.mark.parametrize("summariser_logged", [True, False])
def test_a_compaction_stays_in_its_turn_and_costs_what_its_summariser_did(project, summariser_logged):
    log = Claude().user().use("m1").result("m1", "x" * 500_000).use("m2", read=150_000).result("m2")
    aside = Claude(agent="acompact-1f", after=log.seconds).user()
    aside.reply("summary", {"type": "text", "text": "s" * 4000}, read=150_000, output=1000)
    if summariser_logged:
        aside.save(project / "s/subagents/agent-acompact-1f.jsonl")
    log.seconds = aside.seconds
    log.add("system", subtype="compact_boundary").user("s" * 4000, isCompactSummary=True).reply("m3", read=21_000)
    log.save(project / "s.jsonl")
    imported(project)
    assert rows("SELECT count(*) FROM turns") == [(1,)]
    paid = rows("SELECT max(cost_usd) FROM calls WHERE response_id = 'summary'")[0][0]
    assert rows("SELECT before_tokens, after_tokens, summariser_usd FROM compactions") == [(150_503, 21_503, paid)]
    assert calls("tool_result_tokens")[-1] == (0,)
    assert "history_rewritten" not in rules()


def test_the_prompt_and_catalog_that_the_log_lacks_are_not_charged_to_the_users_input(project):
    Claude().user("q" * 400).use("m1").result("m1", "x" * 8000).reply("m2", read=22_000).save(project / "s.jsonl")
    imported(project)
    first, second = calls("system_tokens, new_input_tokens, tool_result_tokens, tool_count")
    assert first == (20_403, 100, 0, None)
    assert second[2] == pytest.approx(2000, rel=0.01)


def test_a_pause_that_outlasts_the_cache_is_its_only_break(project):
    log = Claude().user().reply("m1").user().reply("m2")
    log.seconds += 1200
    log.user().reply("m3", read=0, written=21_000).save(project / "s.jsonl")
    imported(project)
    assert calls("cache_break") == [(None,), (None,), ("probably_expired",)]


def test_text_that_was_cut_inside_an_emoji_is_still_read(project):
    Claude().user().use("m1").result("m1", "cut \ud83d").reply("m2", {"type": "text", "text": "\ud83d"}).save(
        project / "s.jsonl"
    )
    assert imported(project)["damaged"] == 0
    assert rows("SELECT result_chars FROM tool_runs") == [(5,)]


def test_lines_of_odd_shapes_cost_only_themselves(project):
    log = Claude().user().use("m1")
    odd = [[], 7, {"type": "assistant"}, {"type": "user", "message": "x", "timestamp": "never"}, {"type": ["new"]}]
    log.lines[1:1] = odd
    log.result("m1", [{"type": "text", "text": 3}]).reply("m2")
    (project / "s.jsonl").parent.mkdir(parents=True)
    (project / "s.jsonl").write_bytes(log.text().encode() + b"\n\xff\xfe\n" + json.dumps(odd).encode()[:9])
    assert imported(project).items() >= {"calls": 2, "damaged": 7}.items()


def test_sub_agents_of_the_same_name_stay_in_their_own_sessions(project):
    for name in "ab":
        log = Claude(name).user().use(f"{name}1", "Task", {"subagent_type": "Plan", "prompt": text("task")})
        agent = Claude(name, "a1", log.seconds).user(text("task")).reply(f"{name}2")
        agent.save(project / name / "subagents/agent-a1.jsonl")
        log.save(project / f"{name}.jsonl")
    imported(project)
    assert rows("SELECT turns, calls FROM sessions") == [(1, 2)] * 2
