"""Compactions, restarts and `should_compact`."""

import json
import math
import subprocess
import sys
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from pytest import approx  # noqa: PT013
from support.cache import cached, opening, picked, read_report, thread
from support.clients import anthropic_client, openai_client, user
from support.events import T0, write
from support.provider import Raw

import turnmeter
from turnmeter.analysis.topics.cache.break_even import Context, payback
from turnmeter.errors import TurnmeterError
from turnmeter.events.calls import Compaction
from turnmeter.simulator.ahead import Outlook
from turnmeter.simulator.calls import Prices

P = 10_000
LONG = [50_000, 100_000, 150_000]
SUMMARY = {"cause": "first", "output": 4000, "reply_chars": 4000}
FIGURES = "kind before_tokens after_tokens fixed_usd saving_usd break_even_calls calls_after paid_off"
# 150,000 tokens read, 4,000 of summary, and 20,000 written in place of being read: 15 + 20 + 23.
USUAL = (150_000, 30_000, 58, 12, 4.83)


def simulated(tokens, cached_tokens, read, write, growth, cold=False):
    """The running cost of a thread, call by call."""
    spent = 0
    for added in growth:
        tokens += added
        hit = 0 if cold else cached_tokens
        spent += hit * read + (tokens - hit) * write
        cached_tokens = tokens
        yield spent


@given(
    sizes=st.lists(st.integers(1, 400_000), min_size=3, max_size=3, unique=True).map(sorted),
    read=st.floats(0.02, 0.5),
    write=st.floats(1, 2.5),
    summariser=st.floats(0, 400_000),
    growth=st.lists(st.integers(0, 9000), min_size=1, max_size=60),
    cold=st.booleans(),
)
def test_break_even_agrees_with_a_simulation(sizes, read, write, summariser, growth, cold):
    prefix, after, before = sizes
    found = payback(Context(before, read, write), Context(after, read, write), prefix, summariser, float(cold))
    kept = simulated(before, before, read, write, growth, cold)
    compacted = simulated(after, prefix, read, write, growth, cold)
    for calls, (keeping, compacting) in enumerate(zip(kept, compacted, strict=True), 1):
        gain = keeping - compacting - summariser
        assert found.net_usd(calls) == approx(gain, abs=1e-4)
        assert abs(gain) < 1e-4 or (gain > 0) == (calls > found.break_even_calls)


@pytest.mark.parametrize(("calls", "times"), [(1, 12.5), (10, 2.15)])
def test_a_warm_history_costs_as_much_as_a_far_smaller_briefing(calls, times):
    outlook = Outlook("c", Prices(1, 0.1, 1.25, 2, 5), P, times * 2000, cold_share=0)
    assert outlook.carrying_usd(calls) == approx(outlook.carrying_usd(calls, briefing_tokens=2000))


def after(calls, at=10, **fields):
    return thread(at, [30_000] * calls, P, read=P, **fields)


def compacted(calls, at=0, **fields):
    """A thread that is asked for a summary, and a new one that opens with it."""
    summary = cached(at + 3, 150_000, read=150_000, prefix=P, conversation_id=f"a{at}", **SUMMARY, **fields)
    closed = thread(at, LONG, P, conversation_id=f"a{at}", **fields)
    return [*closed, summary, *after(calls, at + 5, conversation_id=f"b{at}", turn_id="t2", **fields)]


def found():
    return picked(read_report("cache")[1].get("compactions", []), FIGURES)


@pytest.mark.parametrize(("calls", "paid"), [(4, False), (5, True)])
def test_a_compaction_that_loses_its_conversation_is_found_by_order_and_size(calls, paid):
    write(*compacted(calls))
    assert found() == [("client", *USUAL, calls, paid)]


@pytest.mark.parametrize("linked", [True, False])
@pytest.mark.parametrize("model", ["c", "gpt-4o-mini"])
def test_a_summariser_with_its_own_prompt_is_charged_to_the_compaction(linked, model):
    summariser = opening(4, 140_000, conversation_id="s", model=model, reported_cost_usd=7.0, **SUMMARY)
    first, *rest = after(2, conversation_id="a" if linked else "b")
    write(*thread(0, LONG, P), summariser, replace(first, cache_break="history_rewritten") if linked else first, *rest)
    findings, tables = read_report("cache")
    assert picked(tables["compactions"], "kind fixed_usd calls_after inferred") == [("client", 7 + 23, 2, not linked)]
    assert not findings


def test_the_providers_own_compaction_is_priced_from_what_it_billed():
    inline = {"compaction": Compaction(input_tokens=150_000, output_tokens=4000), "context_tokens": 30_000}
    compacting = cached(5, 180_000, read=150_000 + P, written=20_000, output=4100, prefix=P, **inline)
    write(*thread(0, LONG, P), compacting, cached(6, 30_000, read=30_000, prefix=P))
    assert found() == [("server", *USUAL, 2, False)]


def test_tool_results_that_stay_cleared_are_one_compaction():
    cleared = {"compaction": Compaction(cleared_tokens=120_000), "prefix": P}
    again = (cached(n, 30_000, read=30_000, **cleared) for n in (6, 7))
    write(*thread(0, LONG, P), cached(5, 30_000, read=P, written=20_000, **cleared), *again)
    assert found() == [("server", 150_000, 30_000, 23, 12, 1.92, 3, True)]


def test_unrelated_threads_are_no_compactions():
    one_after_another = [
        each for n in range(3) for each in thread(10 * n, LONG, P, conversation_id=f"c{n}", turn_id=f"t{n}")
    ]
    side_by_side = [each for n in range(3) for each in thread(99 + n, LONG, P, conversation_id=f"d{n}", agent="x")]
    write(*one_after_another, *side_by_side)
    assert found() == []


def test_another_session_on_the_same_worker_is_no_compaction():
    for session, call in zip("aaaabbb", calls := compacted(3), strict=True):
        call.labels = {"session": session}
    write(*calls)
    assert found() == []


def test_a_chats_last_answer_is_no_summary_unless_the_next_opening_could_hold_it():
    for at, reply_chars in ((0, 1000), (100, 25_000)):
        closed = compacted(3, at)
        closed[3].reply_chars = reply_chars
        write(*closed)
    assert found() == []


def test_compacting_too_soon_is_a_finding_only_if_it_loses_overall():
    write(*(each for at in (0, 100, 200) for each in compacted(1, at)))
    assert read_report("cache")[0]["early_compaction"].cost_usd == 3 * (58 - 12)
    write(*compacted(20, 300))
    assert not read_report("cache")[0]


def test_an_agents_restarts_give_its_briefing():
    first = thread(0, [20_000, 25_000, 30_000], P, agent="x")
    write(*first, *thread(10, [15_000] * 3, P, read=P, agent="x", conversation_id="b", turn_id="t2"))
    tables = read_report("cache")[1]
    assert picked(tables["compactions"], "kind fixed_usd saving_usd") == [("restart", 5 * 1.15, 1.5)]
    assert picked(tables["keep_or_restart"], "history_tokens briefing_tokens assumed keep_usd restart_usd cheaper") == [
        (20_000, 5000, False, 3 * 2, 5 * (1.25 + 0.2), "keep")
    ]


def as_new_input(opened):
    return replace(opened, history_chars=0, new_input_chars=opened.history_chars)


@pytest.mark.parametrize(
    ("opens_with", "new_input", "turns", "kinds"),
    [
        (200, True, ["t1", "t1", "t2"], []),
        (200, False, ["t1", "t1", "t2"], []),
        (5000, True, ["t1", "t1", "t2"], []),
        (200, True, ["t0", "t1", "t2"], []),
        (5000, True, ["t0", "t1", "t2"], ["restart"]),
        (200, True, ["t1", "t1", "t1"], ["restart"]),
    ],
    ids=["a question", "examples", "a document", "the next chat", "a kept thread's briefing", "in one turn"],
)
def test_an_agents_next_task_is_no_restart(opens_with, new_input, turns, kinds):
    opened, *rest = thread(0, [20_000, 25_000, 30_000], P, agent="x", turn_id=turns[1])
    later = opening(10, P + opens_with, prefix=P, agent="x", conversation_id="b", turn_id=turns[2])
    write(replace(opened, turn_id=turns[0]), *rest, as_new_input(later) if new_input else later)
    assert [row[0] for row in found()] == kinds


def test_a_short_task_between_two_others_is_no_summariser():
    between = opening(4, P + 900, prefix=P, conversation_id="s", turn_id="t2", reply_chars=300)
    write(*thread(0, LONG, P), between, *thread(6, [P + 500] * 2, P, conversation_id="b", turn_id="t3"))
    assert found() == []


@pytest.mark.parametrize(("read", "keep_usd", "cheaper"), [(10_000, 1, "keep"), (0, 12.5, "restart")])
def test_a_thread_is_worth_keeping_only_while_its_cache_is_warm(read, keep_usd, cheaper):
    resumed = {"cause": "first", "read": read, "written": 10_000 - read, "stable_prefix_chars": 10_000}
    write(*thread(0, [10_000]), cached(1, 10_000, **resumed))
    rows = read_report("cache")[1]["keep_or_restart"]
    assert picked(rows, "assumed keep_usd restart_usd cheaper") == [(True, keep_usd, 2.5, cheaper)]


def as_json(body):
    return Raw([json.dumps(body).encode()], headers={"content-type": "application/json"})


def test_a_summary_through_the_sdk_is_found(provider, recorded):
    def reply(request):
        tokens = len(request.body) // 4
        text = "summary " * 100 if b"Summarise" in request.body else f"answer {tokens}"
        usage = {"input_tokens": tokens, "output_tokens": 200}
        return as_json({"type": "message", "content": [{"type": "text", "text": text}], "usage": usage})

    def say(text):
        messages.append(user(text))
        answer = client.messages.create(model="c", max_tokens=9, messages=messages).content[0].text
        messages.append({"role": "assistant", "content": answer})
        return answer

    provider.play(reply)
    client, messages = anthropic_client(provider), []
    for number in range(3):
        say(f"page {number} " * 2000)
    summary, messages = say("Summarise."), []
    say(summary), say("Go on.")
    [row] = read_report("cache")[1]["compactions"]
    assert picked([row], "kind summary_tokens calls_after") == [("client", 200, 2)]
    assert row["saving_usd"] == approx((row["before_tokens"] - row["after_tokens"]) / 1000)  # nothing is cached


def test_openais_compact_endpoint_is_the_summariser(provider, recorded):
    def reply(request):
        compacts, tokens = request.path.endswith("compact"), len(request.body) // 4
        said = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": f"a{tokens}"}]}
        output = [{"type": "compaction", "id": "cmp", "encrypted_content": "x"} if compacts else said]
        body = {"id": f"resp_{tokens}", "object": "response.compaction" if compacts else "response", "output": output}
        return as_json(body | {"status": "completed", "usage": {"input_tokens": tokens, "output_tokens": 300}})

    provider.play(reply)
    responses, items = openai_client(provider).responses, []
    for number in range(3):
        items.append(user(f"page {number} " * 2000))
        items += responses.create(model="c", input=items).output
    responses.create(model="c", input=[*responses.compact(model="c", input=items).output, user("Go on.")])
    assert picked(read_report("cache")[1]["compactions"], "kind summary_tokens calls_after") == [("server", 300, 1)]


def test_advice_agrees_with_the_report_on_the_same_compaction():
    write(*compacted(9, agent="x"))
    advice = turnmeter.should_compact(150_000, agent="x")
    assert round(advice.break_even_calls, 2) == USUAL[-1]
    assert (bool(advice), advice.remaining_calls, advice.saving_usd) == (True, 2 + 9, approx(11 * 12 - 58))


def test_remaining_calls_come_from_this_agents_threads_that_got_this_far():
    lengths = {"a": [20_000] * 50, "b": [20_000] + [150_000] * 2, "c": [150_000] * 4}
    write(*(each for key, sizes in lengths.items() for each in thread(0, sizes, P, conversation_id=key, agent="x")))
    write(*thread(0, [150_000] * 40, P, conversation_id="d", agent="y"))
    advice = turnmeter.should_compact(140_000, agent="x")
    assert (bool(advice), advice.remaining_calls) == (False, 3)
    assert "no earlier thread" in turnmeter.should_compact(200_000, agent="x").reason
    assert turnmeter.should_compact(140_000, agent="y")


def test_the_thread_that_asks_is_not_its_own_history(provider, recorded):
    with turnmeter.turn("answer", agent="x"):
        anthropic_client(provider).messages.create(model="c", max_tokens=9, messages=[user("go")])
        live = {"run_id": recorded()[0]["run_id"], "agent": "x"}
        write(*thread(time.time() - T0 - 9, [150_000], P, conversation_id="b", **live))
        write(*thread(0, [150_000] * 30, P, agent="x"), *thread(0, [150_000], P, conversation_id="c", agent="y"))
        assert turnmeter.should_compact(150_000).remaining_calls == 30


def test_what_cannot_be_known_is_no_with_a_reason(data_dir):
    assert "No call" in turnmeter.should_compact(150_000).reason
    assert "unpriced" in turnmeter.should_compact(150_000, model="x", remaining_calls=99).reason
    assert not turnmeter.should_compact(0, model="c", remaining_calls=99)
    assert turnmeter.should_compact(150_000, model="c", remaining_calls=99)
    assert not data_dir.exists()
    for bad in (-1, None, "9", math.nan):
        with pytest.raises(TurnmeterError, match="context_tokens"):
            turnmeter.should_compact(bad)


def test_naming_the_function_loads_no_reading_side():
    program = "import sys; from turnmeter import should_compact; print('duckdb' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"
