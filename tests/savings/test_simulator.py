"""The simulator, on events that are written by hand. A token costs $0.001."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx  # noqa: PT013
from support.cache import CACHE_PRICES, cached, opening, read_report, thread
from support.events import call, values, write

from turnmeter import prices
from turnmeter.analysis.summary import Summary
from turnmeter.analysis.whatif import whatif
from turnmeter.events.calls import ToolResult
from turnmeter.simulator import Call, Change, rebuild
from turnmeter.simulator.replay import replay
from turnmeter.simulator.spend import spend
from turnmeter.store import Filter, Store


@pytest.fixture(autouse=True)
def _prices(data_dir):
    Path("turnmeter.toml").write_text(CACHE_PRICES)
    prices.configured.cache_clear()
    yield
    prices.configured.cache_clear()


sizes = st.sampled_from([0, 1, 128, 3000]) | st.integers(0, 50_000)


@st.composite
def any_call(draw):
    """Its sizes need not agree with each other, nor with those of the calls around it."""
    chars = "catalog system history tool_result new_input agent_message reply stable_prefix"
    context = draw(sizes)
    read = min(draw(sizes), context)
    result = st.fixed_dictionaries({"tool": st.sampled_from(["a", None]), "chars": sizes, "repeats": st.integers(0, 3)})
    return Call(
        session_id="s",
        conversation_id=draw(st.sampled_from(["a", "a", "b", None])),
        model=draw(st.sampled_from(["claude-haiku-4-5", "gpt-4o"])),
        cause=draw(st.sampled_from(["first", "tool_result", "reask"])),
        cache_break=draw(st.sampled_from([None, None, "history_rewritten", "system_changed"])),
        media_count=draw(st.integers(0, 1)),
        server_history=draw(st.booleans()),
        tool_results=draw(st.lists(result, max_size=2)),
        input_tokens=context + draw(st.sampled_from([0, 500])),
        context_size=context,
        read_tokens=read,
        written_tokens=min(draw(sizes), context - read),
        output_tokens=draw(sizes),
        reasoning_tokens=draw(st.none() | sizes),
        cost_usd=draw(st.floats(0, 1)),
        write_price=draw(st.sampled_from([2.5, 2, 0.4])),
        input_price=2,
        read_price=0.2,
        write_1h_price=4,
        output_price=8,
        **{f"{name}_chars": draw(sizes) for name in chars.split()},
    )


@given(st.lists(any_call(), min_size=1, max_size=6))
def test_spend_adds_up_to_the_bill_and_no_change_changes_nothing(calls):
    threads, bill = rebuild(calls), sum(each.cost_usd for each in calls)
    items = spend(threads, lambda _: None)[None].values()
    assert sum(usd for _, usd in items) == approx(bill, abs=1e-9)
    assert sum(tokens for tokens, _ in items) == approx(sum(each.input_tokens + each.output_tokens for each in calls))
    assert min(min(item) for item in items) > -1e-6
    assert replay(threads, Change()).cost_usd == approx(bill, abs=1e-9)
    everything = Change.fixing("reask", "loop", "history_rewritten", "system_changed", "trim_history")
    changed = replay(threads, everything | Change(cache=True, caps=(("*", 9),), keep_turns=1, compact_at=5000))
    assert changed.cost_usd > -1e-9
    assert -1e-6 < changed.cache_read_tokens < changed.input_tokens + 1e-6


def saved(**change):
    with Store.open() as store:
        return whatif(store, Change(**change)).figures["saving_usd"]


def test_the_view_also_holds_what_has_no_prompt_or_no_price():
    write(call(model="c", embedding=True), call(1, model="c", reported_cost_usd=9.0), call(2, model="unlisted"))
    assert values("SELECT round(sum(cost_usd), 9) FROM spend") == values("SELECT round(sum(cost_usd), 9) FROM calls")
    assert values("SELECT sum(tokens), sum(cost_usd) FROM spend WHERE model = 'unlisted'") == [(110, None)]


def chat(session, workers):
    """Five turns, each of which adds a reply of 100 tokens and a question of 900. A worker links only its own calls."""
    calls, read = [], 0
    for n in range(5):
        size, read = 3900 + 1000 * n, read * (n != 3)
        own = {"turn_id": f"{session}{n}", "conversation_id": f"{session}{n % workers}", "labels": {"session": session}}
        sizes = {"prefix": 3000, "history_chars": 1000 * n, "new_input_chars": 900, "reply_chars": 100, "output": 100}
        calls.append(opening(n, size, read=read, written=size - read, **own, **sizes))
        read = size
    return calls


@pytest.mark.parametrize("workers", [1, 2, 5])
def test_workers_that_share_nothing_give_the_same_answers(workers):
    write(*chat("a", workers), *chat("b", workers))
    findings, _ = read_report("cost")
    assert findings["cache_missed"].cost_usd == approx(2 * 5900 * 1.15 / 1000)
    assert findings["cache_missed"].saving_usd is None
    assert values("SELECT sum(tokens) FROM spend WHERE origin = 'reply'") == [(2 * 1000,)]
    # The miss stays. The second turn writes no reply, and the fourth no history.
    assert saved(keep_turns=0) == approx(2 * (0.1 * (0.9 + 1.9 + 3.9) + 1.25 * (0.3 + 3)))


def test_a_compaction_opens_no_turn_and_ends_what_was_carried():
    def step(n, tokens, **sizes):
        return call(n, (tokens, 10), model="c", session_id="s", conversation_id="a", **{"cause": "tool_result"} | sizes)

    carrying = {"history_chars": 400, "tool_result_chars": 80_000}
    write(
        step(0, 100, cause="first", new_input_chars=400),
        step(1, 20_100, tool_results=(ToolResult(tool="read", chars=80_000),), **carrying),
        *(step(n, 20_100, **carrying) for n in range(2, 30)),
        step(30, 200, cause="first", new_input_chars=800),
        step(31, 200, history_chars=800),
    )
    findings, _ = read_report("cost")
    assert "32 calls in 1 turn," in findings["long_session"].evidence
    assert "made 28 more calls" in findings["carried_results"].evidence


def test_marks_and_a_steady_system_prompt_are_advised_together():
    changing = {"prefix": 3000, "cache_break": "system_changed", "cause": "first"}
    write(opening(0, 3100, prefix=3000), *(cached(n, 3100, **changing) for n in range(1, 6)))
    [finding] = read_report("cache")[0].values()
    assert finding.whatif == "--fix not_cached:c --fix system_changed"
    assert finding.saving_usd == approx(3.1 * (5 * 0.9 - 0.25))
    assert saved(cache=True) < 0


def test_a_request_that_marks_its_system_prompt_is_told_only_to_mark_its_history():
    write(*(cached(n, 3000 + 2000 * n, read=2000, prefix=2000) for n in range(6)))
    assert read_report("cache")[0]["not_cached"].fix.endswith("Mark the last message too.")


@pytest.mark.parametrize(
    ("model", "tokens", "is_found"), [("claude-opus-5-5", 900, True), ("claude-haiku-4-5", 4000, False)]
)
def test_the_smallest_cached_prefix_depends_on_the_model(model, tokens, is_found):
    sizes = {"prefix": tokens, "stable_prefix_chars": tokens, "model": model, "host": "api.anthropic.com"}
    write(*(opening(n, tokens + 5, conversation_id=f"c{n}", **sizes) for n in range(9)))
    assert ("not_cached" in read_report("cache")[0]) == is_found


@pytest.mark.parametrize(("long", "advised"), [(None, True), (20_000, False)])
def test_a_longer_lifetime_is_advised_only_where_it_is_not_in_use(long, advised):
    expired = {"written": 20_000, "long": long, "cache_break": "probably_expired"}
    write(*thread(0, [20_000]), *(cached(1000 * n, 20_000, **expired) for n in range(1, 4)))
    finding = read_report("cache")[0]["probably_expired"]
    assert ("ttl" in finding.fix) == advised
    assert finding.saving_usd == (approx(20 * (3 * 1.15 - 0.75)) if advised else None)


@pytest.mark.parametrize("scale", [1, 10])
def test_a_smaller_prompt_gets_the_rates_of_its_own_size(scale):
    dearer = f'[[prices]]\nmodel = "c"\nabove_input_tokens = {32_000 * scale}\ninput = 3000\noutput = 5000\n'
    Path("turnmeter.toml").write_text(CACHE_PRICES + dearer)
    result = {"tool_results": (ToolResult(tool="export", chars=39_000 * scale),), "tool_result_chars": 39_000 * scale}
    write(opening(0, 1000 * scale), cached(1, 40_000 * scale, history_chars=1000 * scale, **result))
    assert saved(caps=(("export", 1000 * scale),)) == approx((40 * 3 - 2 * 1) * scale)


def test_a_summary_is_paid_for():
    write(*thread(0, [10_000, 20_000, 30_000, 31_000], prefix=5000))
    # The summariser reads 20,000 and writes 2,000. Two calls then carry 2,000 for 15,000, which the first must write.
    assert saved(compact_at=25_000) == approx(-(2 + 10) + (1.5 - 2.5) + 1.3)


def test_a_sampled_saving_has_a_margin_that_covers_the_truth():
    sizes = [[5000] * (40 if n % 20 == 0 else 2) for n in range(3000)]
    own = ({"conversation_id": f"c{n}", "turn_id": f"t{n}"} for n in range(3000))
    write(*(each for n, fields in enumerate(own) for each in thread(n, sizes[n], **fields)))
    with Store.open() as store:
        savings, change = Summary(store).savings, Change(cache=False)
        truth = sum(1.25 - 5 * 0.9 * (len(each) - 1) for each in sizes)
        assert 0 < abs(savings.of(change) - truth) < savings.margin(change) < abs(truth) / 2


def test_a_large_store_is_sampled_by_whole_sessions_and_says_so():
    def session(n):
        own = {"conversation_id": f"c{n}", "turn_id": f"t{n}", "prefix": 2000, "agent": f"a{n % 50 == 0}"}
        large = {"tool_results": (ToolResult(tool="look", chars=8000),), "tool_result_chars": 8000, "history_chars": 0}
        later = cached(n + 0.2, 10_000, read=10_000, tool_result_chars=8000, history_chars=0, **own)
        return (
            opening(n, 2000, written=2000, **own),
            cached(n + 0.1, 10_000, read=2000, written=8000, **large, **own),
            later,
        )

    write(*(each for n in range(2000) for each in session(n)))
    for filter, sessions in (({}, 2000), ({"agent": "aFalse"}, 1960), ({"agent": "aTrue"}, 40)):
        findings, tables = read_report("cost", **filter)
        assert findings["carried_results"].saving_usd == approx(sessions * 6 * (1.25 + 0.1))
        assert findings["carried_results"].evidence.startswith("About") == (sessions > 40)
        outermost = [row["cost_usd"] for row in tables["spend"] if not row["depth"]]
        assert sum(outermost) == approx(tables["totals"][0]["cost_usd"])


def test_one_huge_session_among_thousands_is_never_missed():
    own = ({"conversation_id": f"c{n}", "turn_id": f"t{n}"} for n in range(12_000))
    write(*(each for n, fields in enumerate(own) for each in thread(n, [2000], **fields)))
    write(*thread(20_000, [20_000 + 500 * n for n in range(300)], conversation_id="huge", turn_id="huge"))
    with Store.open() as store:
        change = Change(compact_at=40_000)
        alone, sampled = Summary(store.where(Filter(turn="huge"))).savings, Summary(store).savings
        assert sampled.is_sample
        assert sampled.of(change) == approx(alone.of(change))
        assert alone.of(change) > 0
