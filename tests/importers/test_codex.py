"""Codex's rollouts."""

import pytest
from support.agent_logs import Codex, calls, imported, rows
from support.planted import text


@pytest.fixture
def sessions(tmp_path):
    return tmp_path / "codex/sessions"


@pytest.mark.parametrize("order", ["count use result", "use count result", "use result count"])
def test_a_count_goes_with_its_reply_in_each_versions_order_and_a_repeated_one_is_no_call(sessions, order):
    log = Codex().user().add("event_msg", type="token_count", info=None)
    for name, tokens in (("c1", 5000), ("c2", 6000)):
        for step in order.split():
            getattr(log, step)(tokens if step == "count" else name)
        log.repeat_count()
    log.count(7000).say() if order.startswith("count") else log.say().count(7000)
    log.user().repeat_count().say().count(8000).save(sessions / "rollout.jsonl")
    imported(sessions)
    assert calls("n, cause, model, input_tokens, cache_read_tokens, tool_calls") == [
        (1, "first", "gpt-5", 5000, 2500, ["shell"]),
        (2, "tool_result", "gpt-5", 6000, 3000, ["shell"]),
        (3, "tool_result", "gpt-5", 7000, 3500, []),
        (1, "first", "gpt-5", 8000, 4000, []),
    ]
    timed = [duration is not None for (duration,) in rows("SELECT duration_ms FROM tool_runs")]
    assert timed == [not order.startswith("count")] * 2


def test_a_running_total_alone_gives_each_calls_share(sessions):
    log = Codex().user().use("c1").count(5000).result("c1").say().count(6000)
    for line in log.lines:
        line["payload"].get("info", {}).pop("last_token_usage", None)
    log.save(sessions / "rollout.jsonl")
    imported(sessions)
    assert calls("input_tokens") == [(5000,), (6000,)]


@pytest.mark.parametrize("origin", [{"forked_from_id": "t"}, {}])
@pytest.mark.parametrize(("with_parent", "expected"), [(True, [(5000,), (6000,), (7000,)]), (False, [(7000,)])])
def test_a_fork_does_not_count_its_copy_of_its_parent(sessions, origin, with_parent, expected):
    parent = Codex().user().use("c1").count(5000).result("c1").say().count(6000)
    Codex("f", after=60, **origin).copy(parent).user().say().count(7000).save(sessions / "rollout-a.jsonl")
    if with_parent:
        parent.save(sessions / "rollout-b.jsonl")
    imported(sessions)
    assert calls("input_tokens") == expected
    assert rows("SELECT count(*) FROM sessions") == [(1 + with_parent,)]


def test_sessions_with_the_same_counts_are_not_copies(sessions):
    for name in "ab":
        Codex(name).user().say().count(5000).save(sessions / f"rollout-{name}.jsonl")
    assert imported(sessions)["calls"] == 2


def test_a_sub_agent_is_in_its_callers_turn(sessions):
    parent = Codex().user().use("c1").count(5000)
    source = {"subagent": {"thread_spawn": {"parent_thread_id": "t"}}}
    child = Codex("u", after=parent.seconds, source=source, agent_role="explorer").user().say().count(3000)
    parent.seconds = child.save(sessions / "rollout-u.jsonl").seconds
    parent.result("c1").say().count(6000).save(sessions / "rollout-t.jsonl")
    imported(sessions)
    assert calls("n, agent") == [(1, "codex"), (2, "explorer"), (3, "codex")]
    assert rows("SELECT sender, recipient FROM deliveries") == [("codex", "explorer")]


def test_records_of_responses_include_the_compaction_that_the_running_total_leaves_out(sessions):
    def record(name, tokens):
        log.add("token_usage_record", response_id=name, usage={"input_tokens": tokens, "output_tokens": 10})

    log = Codex().user().use("c1")
    record("r1", 90_000)
    log.result("c1").count(90_000)
    record("r2", 91_000)
    summary = [{"type": "message", "role": "user", "content": text("summary")}]
    log.add("compacted", message="", replacement_history=summary, compaction_response_id="r2").repeat_count().say()
    record("r3", 9000)
    log.count(9000).save(sessions / "rollout.jsonl")
    imported(sessions)
    assert calls("n, response_id, input_tokens") == [(1, "r1", 90_000), (2, "r2", 91_000), (3, "r3", 9000)]
    assert rows("SELECT before_tokens, after_tokens FROM compactions") == [(90_000, 9000)]


def test_an_impossible_running_total_costs_only_its_own_line(sessions):
    log = Codex().user().say().count(5000).user().say()
    log.add("event_msg", type="token_count", info={"total_token_usage": {"input_tokens": 10**30}})
    log.save(sessions / "rollout.jsonl")
    imported(sessions)
    assert calls("input_tokens")[0] == (5000,)
