"""Budgets for a tenant, a session, a run or everything."""

import contextlib
import enum
import json
import sys
import time
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import pytest
from support import turnmeter as command
from support.clients import SENDERS, ask, chat_body, openai_client, user
from support.proxy import Proxy

import turnmeter
from turnmeter import BudgetExceeded
from turnmeter.budgets import configured_budgets
from turnmeter.budgets.standings import reset, standings
from turnmeter.errors import TurnmeterError
from turnmeter.recorder import clock
from turnmeter.recorder.live import recorder

TENANTS = '[[budgets]]\nper = "label:tenant"\nwindow = "day"\n'
CALL_USD = 0.000021
ASKING = """
import contextlib, sys, urllib3, turnmeter
for n in range(int(sys.argv[2])):
    with contextlib.suppress(turnmeter.BudgetExceeded):
        urllib3.request("POST", sys.argv[1] + "/chat/completions", json={"model": "gpt-4o-mini", "messages": [{"role": "user", "content": str(n)}]})
"""  # noqa: E501


@pytest.fixture
def answered(provider):
    """How many of so many turns, each of one call, were answered."""
    client = openai_client(provider)

    def count(turns, **options):
        before = len(provider.requests)
        for _ in range(turns):
            with contextlib.suppress(BudgetExceeded), turnmeter.turn("chat", **options):
                ask(client)
        return len(provider.requests) - before

    return count


def test_each_tenant_has_its_own_cap_which_a_plan_may_raise(each_store, settings, answered):
    settings(TENANTS + "max_calls = 2\noverrides.big = { max_calls = 4 }")
    odd = "*\n'\" {a} \0 é"
    assert [answered(5, tenant=name) for name in ("small", "big", odd, "small")] == [2, 4, 2, 0]
    assert {each.value: (each.spent, each.allowed) for each in standings()} == {
        "small": (2, 2),
        "big": (4, 4),
        odd: (2, 2),
    }


def test_a_call_without_the_label_is_not_covered_and_says_so(settings, answered, caplog):
    settings(TENANTS + "max_calls = 0")
    turnmeter.recorder.process._warned.discard("unlabelled")
    assert answered(2, tennant="a") == 2
    assert "no label 'tenant'" in caplog.text


def test_spend_outlasts_a_restart_and_a_raised_limit_but_not_a_reset(each_store, settings, answered):
    settings(TENANTS + f"max_usd = {2 * CALL_USD}")
    assert answered(3, tenant="a") == 2
    turnmeter.uninstall()
    Path("turnmeter.toml").write_text(TENANTS + f"max_usd = {3 * CALL_USD}")
    turnmeter.install()
    assert answered(3, tenant="a") == 1
    reset({each.key for each in standings()})
    assert answered(4, tenant="a") == 3


def test_a_new_window_starts_afresh(settings, answered, monkeypatch):
    settings(TENANTS + "max_calls = 1")
    assert answered(2, tenant="a") == 1
    monkeypatch.setattr(clock.time, "time_ns", lambda real=time.time_ns: real() + 86_400 * 10**9)
    assert answered(2, tenant="a") == 1


def test_two_budgets_on_one_account_count_a_call_once(settings, answered):
    settings(TENANTS + "max_calls = 9")
    assert answered(4, tenant="a", max_calls=3, per="label:tenant", window="day") == 3
    assert [(each.spent, each.allowed) for each in standings()] == [(3, 3), (3, 9)]


def test_a_refusal_by_one_budget_costs_the_other_nothing(each_store, settings, answered):
    settings(TENANTS + 'max_calls = 1\n[[budgets]]\nper = "all"\nmax_calls = 3')
    assert [answered(4, tenant=name) for name in "abcd"] == [1, 1, 1, 0]


def test_a_session_is_capped_whether_it_is_named_or_inferred(provider, settings, answered):
    settings('[[budgets]]\nper = "session"\nmax_calls = 2')
    assert [answered(3, session=name) for name in "ab"] == [2, 2]
    client, messages = openai_client(provider), []
    with pytest.raises(BudgetExceeded, match="for session"):  # noqa: PT012
        for number in range(3):
            messages.append(user(f"question {number}"))
            messages.append({"role": "assistant", "content": ask(client, messages=messages).choices[0].message.content})
    assert len(provider.requests) == 6


def test_a_tenants_stop_leaves_the_job_that_serves_all_tenants_running(provider, settings):
    settings(TENANTS + "max_calls = 1")
    client = openai_client(provider)
    with turnmeter.turn("nightly"):
        with pytest.raises(BudgetExceeded) as refusal, turnmeter.turn(tenant="a"):
            ask(client), ask(client)
        with turnmeter.turn(tenant="b"):
            ask(client)
    receipt = refusal.value.receipt
    assert (receipt.per, receipt.value, receipt.calls) == ("label:tenant", "a", 1)
    assert 0 < receipt.resets_at - time.time() <= 86_400
    assert "reached max_calls=1 for tenant 'a' today" in str(refusal.value)
    [finding] = json.loads(command("report", "stops", "--json").stdout)["findings"]
    assert finding["title"] == "A budget of 1 call for each tenant each day stopped 1 turn"


def test_an_embedding_outside_any_turn_spends_a_budget_for_all(provider, settings):
    settings('[[budgets]]\nper = "all"\nmax_tokens = 0')
    with pytest.raises(BudgetExceeded):
        openai_client(provider).embeddings.create(model="text-embedding-3-small", input="hello")
    assert provider.requests == []


@pytest.mark.parametrize("sender", SENDERS)
def test_every_transport_is_held_to_a_shared_budget(each_store, provider, settings, sender):
    recorded = settings('[[budgets]]\nper = "all"\nmax_calls = 1\nmax_usd = 1')
    assert SENDERS[sender](provider.url + "/v1/chat/completions", chat_body())[0] == 200
    with pytest.raises(BudgetExceeded):
        SENDERS[sender](provider.url + "/v1/chat/completions", chat_body("again"))
    assert (len(provider.requests), len(recorded()), recorded.column("stopped", "breach")) == (1, 1, [True])


def test_each_tenant_is_warned_once_near_its_limit(each_store, settings, answered):
    settings(TENANTS + "max_calls = 5\n[alerts]\ninterval_seconds = 600")
    turnmeter.on_alert((heard := []).append)
    assert [answered(turns, tenant=name) for name, turns in (("a", 5), ("b", 3), ("c", 4))] == [5, 3, 4]
    recorder.alerts.outbox.flush()
    assert [(each.rule, each.value) for each in heard] == [("budget_calls_warning", name) for name in "ac"]
    assert heard[0].message.endswith("reached 80% of max_calls=5 for tenant 'a' today")


def test_a_turn_tells_what_it_has_spent_and_what_is_left(each_store, provider, settings, answered):
    settings(TENANTS + "max_calls = 4\nmax_usd = 1")
    answered(2, tenant="a")
    client = openai_client(provider)
    with turnmeter.turn(tenant="a", max_calls=3, max_tokens=1000) as opened:
        assert (opened.spent.calls, opened.left.calls) == (0, 2)
        ask(client)
        with turnmeter.turn("inner") as inner:
            ask(client)
    assert (opened.spent.calls, opened.spent.tokens, inner.spent.calls) == (2, 220, 1)
    assert (opened.spent.usd, opened.spent.lower_bound) == (pytest.approx(2 * CALL_USD), False)
    left = opened.left
    assert (left.calls, left.tokens, left.usd, left.seconds) == (0, 780, pytest.approx(1 - 4 * CALL_USD), None)


def test_spend_is_told_without_a_budget_and_an_unpriced_model_makes_it_a_lower_bound(provider, recorded):
    client = openai_client(provider)
    with turnmeter.turn() as opened:
        ask(client), ask(client, model="not-a-known-model")
    assert (opened.spent.usd, opened.spent.lower_bound, opened.left.usd) == (pytest.approx(CALL_USD), True, None)


@pytest.mark.parametrize(
    "keywords",
    [{"per": "session"}, {"window": "day"}, {"max_usd": 1, "period": "day"}, {"budget_usd": 5}, {"maxUsd": 1}],
)
def test_a_stray_setting_is_no_label(keywords):
    with pytest.raises(TypeError, match="labels="):
        turnmeter.turn(**keywords)
    turnmeter.turn(labels=keywords, budget="low", period="q3")


def test_a_plan_with_no_limit_has_no_budget():
    with turnmeter.turn(max_usd=None, per="label:tenant", window="day", tenant="acme") as opened:
        assert opened.left.usd is None


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ('per = "tenant"', "label:KEY"),
        ('window = "day"', "a window needs a per"),
        ('per = "all"\nwindow = "daily"', "daily"),
        ('per = "all"\nwarn_at = 80', "such as 0.8"),
        ('per = "all"\noverrides.a = { max_calls = 1 }', "overrides need"),
        ('per = "label:t"\noverrides.a = { max_cals = 1 }', "max_cals"),
    ],
)
def test_a_mistaken_budget_is_refused_with_its_cause(lines, cause):
    Path("turnmeter.toml").write_text(f"[[budgets]]\nmax_calls = 1\n{lines}")
    with pytest.raises(TurnmeterError, match=cause):
        configured_budgets()


def test_a_budget_per_run_is_each_runs_own_and_counts_once_through_its_proxy(provider, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url + "/v1")
    program = f'{sys.executable} -c "$0" "$OPENAI_BASE_URL" 3'
    for proxy in ([], ["--proxy"]):
        provider.play(*provider.script)
        command(
            "run", "-q", *proxy, "--max-calls", 4, "--per", "run", "--", "sh", "-c", f"{program}; {program}", ASKING
        )
        assert len(provider.requests) == 4
    assert "turnmeter-counted" not in provider.requests[0].headers


def test_two_proxies_share_a_tenants_cap(provider):
    import urllib3

    options = "--max-calls", "3", "--per", "label:tenant", "--window", "month"
    with Proxy(provider.url, *options) as one, Proxy(provider.url, *options) as other:
        replies = [
            urllib3.request("POST", proxy.chat_url, body=chat_body(), headers={"turnmeter-labels": f"tenant={tenant}"})
            for proxy, tenant in zip([one, other] * 3, "aaaaab", strict=True)
        ]
    assert [each.status for each in replies] == [200, 200, 200, 400, 400, 200]
    assert "for tenant 'a' this month" in json.loads(replies[3].data)["error"]["message"]


@pytest.mark.parametrize(("options", "loaded"), [([], "enforcer"), (["--max-calls", "5"], "sharing")])
def test_a_program_with_no_wide_budget_loads_and_opens_no_store(provider, data_dir, options, loaded):
    unwanted = f"{{'sqlite3', 'redis', 'turnmeter.budgets.store', 'turnmeter.recorder.budgets.{loaded}'}}"
    program = f"{ASKING}\nassert not {unwanted} & sys.modules.keys()"
    command("run", "-q", *options, "--", sys.executable, "-c", program, provider.url, 1)
    assert (len(provider.requests), list(data_dir.glob("budgets*"))) == (1, [])


def test_values_that_differ_only_far_in_have_caps_of_their_own(settings, answered):
    settings(TENANTS + "max_calls = 1")
    assert [answered(2, tenant="x" * 300 + end) for end in "aba"] == [1, 1, 0]


def test_a_member_of_an_enum_gets_the_override_of_its_value(settings, answered):
    settings(TENANTS + "max_calls = 1\noverrides.big.max_calls = 2")
    assert answered(3, tenant=enum.Enum("Tenant", {"BIG": "big"}, type=str).BIG) == 2


def test_users_whose_session_is_none_do_not_share_one(settings, answered):
    settings('[[budgets]]\nper = "session"\nmax_calls = 1')
    assert answered(3, session=None) == 3


@pytest.mark.parametrize(
    ("typed", "hint"),
    [
        ('per = "Label:Tenant"', "did you mean 'label:tenant'"),
        ('per = "tenant"', "did you mean 'label:tenant'"),
        ('per = "Session"', "did you mean 'session'"),
        ('per = "day"', "give window='day'"),
        ('per = "label:tenant,label:user"', "a budget for each"),
        ('per = "all"\nwindow = "daily"', '"hour", "day" or "month"'),
        ('per = "label:t"\noverrides.acme.com.max_usd = 2', 'overrides."acme.com".max_usd'),
        ('per = "label:t"\noverrides.acme.max_usd = inf', "a very large number"),
    ],
)
def test_a_setting_that_is_nearly_right_is_told_how_to_be_right(typed, hint):
    Path("turnmeter.toml").write_text(f"[[budgets]]\nmax_usd = 1\n{typed}")
    with pytest.raises(TurnmeterError, match=hint):
        configured_budgets()


@pytest.mark.parametrize(
    "limit",
    [{"max_usd": Decimal("0.00004"), "warn_at": Decimal("0.5")}, {"max_tokens": 2e2}, {"max_calls": Fraction(3, 2)}],
    ids=str,
)
def test_a_limit_may_be_any_kind_of_number(recorded, answered, limit):
    assert answered(3, per="all", **limit) == 2
    assert [each.left for each in standings()] == [0]
