"""`report cache`: what was saved and lost. A token costs $0.001, a tenth of that to read and 1.25 times to write."""

from pytest import approx  # noqa: PT013
from support.cache import cached, opening, picked, read_report, sample, thread
from support.events import call, failed, write

from turnmeter.events.calls import Usage


def test_a_healthy_thread_has_savings_and_no_findings():
    write(*thread(0, [10_000, 11_000, 12_000]))
    findings, tables = read_report("cache")
    assert not findings
    assert picked(tables["cache_use"], "hit_rate saved_usd") == [approx((21 / 33, 21 * 0.9 - 12 * 0.25), abs=1e-6)]
    assert picked(tables["cache_losses"], "cause tokens cost_usd") == [("written_never_read", 1000, 0.25)]


def test_small_calls_add_nothing_to_the_report():
    write(call(), call(1))
    assert read_report("cache", "tools")[1].keys() == {"totals"}


def test_a_break_loses_what_would_have_been_read_at_the_price_paid_instead():
    broken = {"cache_break": "tools_reordered"}
    write(
        *thread(0, [10_000]),
        failed(1, model="c", conversation_id="a", **broken),
        cached(2, 11_000, written=11_000, long=11_000, **broken),
        cached(3, 11_000, read=11_000),
    )
    findings, tables = read_report("cache")
    assert picked(tables["cache_losses"], "cause calls tokens cost_usd") == [
        ("tools_reordered", 1, 10_000, 10 * (2 - 0.1)),
        ("written_never_read", 1, 10_000, 10 * 0.25),
    ]
    assert {rule: finding.cost_usd for rule, finding in findings.items()} == {"tools_reordered": 19}


def test_a_break_loses_nothing_in_a_part_that_was_never_marked():
    write(*(cached(n, 9000, read=2000, prefix=2000, cache_break="history_rewritten") for n in range(3)))
    findings, tables = read_report("cache")
    assert not findings
    assert "cache_losses" not in tables


def test_an_automatic_cache_loses_the_discount_on_a_new_conversations_prefix():
    usage = Usage(input_tokens=6000, output_tokens=0, cache_read_tokens=1000)
    sizes = {"system_chars": 5000, "new_input_chars": 1000}
    write(call(model="gpt-4o", usage=usage, conversation_id="b", cache_break="system_changed", **sizes))
    assert read_report("cache")[0]["system_changed"].cost_usd == approx((39 * 128 - 1000) * (2.5 - 1.25) / 1e6)


def test_a_stable_prefix_that_is_not_cached_is_priced():
    write(opening(0, 5000), *(cached(n, 5000) for n in (1, 2, 3)))
    finding = read_report("cache")[0]["not_cached"]
    assert (finding.cost_usd, finding.saving_usd) == approx((3 * 5 * 0.9, 3 * 5 * 0.9 - 5 * 0.25))
    assert 'cache_control={"type": "ephemeral"} on the last block of the system prompt' in finding.fix


def test_a_provider_that_says_nothing_of_its_cache_is_not_said_to_miss_it():
    sizes = {"system_chars": 5000, "stable_prefix_chars": 5000, "cache_break": "tools_changed", "conversation_id": "a"}
    write(*(call(n, (5000, 1), model="c", **sizes) for n in range(5)))
    findings, tables = read_report("cache")
    assert not findings
    assert tables.keys() == {"totals"}


def test_an_unpriced_model_has_tokens_and_unknown_money():
    write(*thread(0, [9000], model="x"), cached(1, 9000, written=9000, model="x", cache_break="tools_changed"))
    findings, tables = read_report("cache")
    assert picked(tables["cache_use"], "cache_write_tokens saved_usd") == [(18_000, None)]
    assert findings["tools_changed"].cost_usd is None


def test_single_calls_that_cache_their_own_question_are_blamed_for_that_part_alone():
    first = opening(0, 5000, written=5000, prefix=2000)
    write(first, *(opening(n, 5000, read=2000, written=3000, prefix=2000, conversation_id=f"c{n}") for n in (1, 2)))
    assert read_report("cache")[0]["written_never_read"].cost_usd == approx(3 * 3 * 0.25)


def test_a_filter_keeps_only_its_calls():
    write(*sample())
    assert read_report("cache", agent="plain")[0].keys() == {"not_cached"}
    assert read_report("cache", agent="cacher")[0].keys() == {"history_rewritten"}
