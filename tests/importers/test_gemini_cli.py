"""Gemini CLI's chats."""

import pytest
from support.agent_logs import Gemini, calls, imported, rows


@pytest.fixture
def chats(tmp_path):
    return tmp_path / "gemini/tmp/p/chats"


@pytest.mark.parametrize("whole", [True, False])
def test_a_message_counts_once_and_its_output_includes_its_thoughts(chats, whole):
    log = Gemini().user("u1").reply("m1", 7000).use().reply("m2", 7500).user("u2").reply("m3", 8000)
    log.save_whole(chats / "session-1.json") if whole else log.save(chats / "session-1.jsonl")
    imported(chats)
    assert calls("n, cause, input_tokens, output_tokens, reasoning_tokens") == [
        (1, "first", 7000, 15, 5),
        (2, "tool_result", 7500, 15, 5),
        (1, "first", 8000, 15, 5),
    ]
    assert rows("SELECT tool, duration_ms FROM tool_runs") == [("read_file", 1000)]


def test_a_count_of_zeros_is_unknown(chats):
    Gemini().user("u1").reply("m1", 0).save(chats / "session-1.jsonl")
    imported(chats)
    assert calls("input_tokens, cost_usd, usage_missing") == [(None, None, True)]


def test_a_reply_that_was_rewound_or_written_again_without_its_count_was_still_paid_for(chats):
    log = Gemini().user("u1").reply("m1", 7000)
    log.lines += [{"$rewindTo": "u1"}, {"$set": {"messages": [log.lines[1], log.lines[2] | {"tokens": None}]}}]
    log.user("u2").reply("m2", 7100).save(chats / "session-1.jsonl")
    imported(chats)
    assert calls("input_tokens") == [(7000,), (7100,)]


def test_a_sub_agent_is_in_its_callers_turn(chats):
    log = Gemini().user("u1").reply("m1", 7000)
    child = Gemini("h", after=log.seconds, kind="subagent").user("u2").reply("m2", 3000).save(chats / "g/h.jsonl")
    log.seconds = child.seconds
    log.use("codebase_investigator", agentId="h").reply("m3", 7500).save(chats / "session-1.jsonl")
    imported(chats)
    assert calls("n, agent") == [(1, "gemini-cli"), (2, "codebase_investigator"), (3, "gemini-cli")]
