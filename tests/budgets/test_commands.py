"""`budgets`, `statement`, and `check` on wide budgets."""

import contextlib
import csv
import io
import json
from pathlib import Path

import pytest
from support import turnmeter as command
from support.clients import ask, openai_client
from support.events import PRICES, call, turn, write

import turnmeter

DAY = 86_400


@pytest.fixture
def tenants():
    """$0.20 a call. `a` makes two on the 28th of May, one on the 29th and one in June; `b` makes three on one day."""
    times = {"a": [0, 1, DAY, 5 * DAY], "b": [0, 1, 2], '=cmd|"x",\n@y': [3]}
    for name, moments in times.items():
        for at in moments:
            place = {"turn_id": f"{name[0]}{at}", "labels": {"tenant": name}, "session_id": name[0]}
            write(call(at, **place), turn(at, **place))
    write(call(9, turn_id="nobody", model="unpriced"))
    Path("turnmeter.toml").write_text(PRICES)


def test_budgets_lists_each_tenant_and_resets_one(provider, settings):
    settings('[[budgets]]\nper = "label:tenant"\nwindow = "day"\nmax_calls = 2')
    client = openai_client(provider)

    def serve(*names):
        for name in names:
            with contextlib.suppress(turnmeter.BudgetExceeded), turnmeter.turn(tenant=name):
                ask(client)

    serve(*"aaab")
    rows = json.loads(command("budgets", "--json").stdout)["tables"]["budgets"]["rows"]
    assert [(row["value"], row["spent"], row["left"]) for row in rows] == [("a", 2, 0), ("b", 1, 1)]
    assert "whose budget" in command("budgets", "--reset", status=2).stderr
    assert "No such budget" in command("budgets", "c", "--reset", status=2).stderr
    assert "tenant=a" in command("budgets", "a", "--reset").stdout
    serve(*"aaabb")
    assert len(provider.requests) == 3 + 3


def test_a_statement_has_the_months_bill_of_each_tenant_and_no_formula(tenants):
    rows = list(csv.DictReader(io.StringIO(command("statement", "--month", "2026-05", "--csv").stdout)))
    assert [(row["tenant"], row["calls"], row["cost_usd"], row["cost_missing"]) for row in rows] == [
        ("(none)", "1", "0.000000", "true"),
        ("'=cmd|\"x\",\n'@y", "1", "0.200000", "false"),
        ("a", "3", "0.600000", "false"),
        ("b", "3", "0.600000", "false"),
    ]
    assert "$0.2000" in command("statement", "--month", "2026-6", "--by", "label:tenant", "--by", "model").stdout
    assert "No call was recorded in 2026-04" in command("statement", "--month", "2026-04", status=2).stderr


@pytest.mark.parametrize(
    ("budget", "status"),
    [
        ('per = "label:tenant"\nwindow = "day"\nmax_usd = 0.6', 0),
        ('per = "label:tenant"\nmax_usd = 0.6', 1),
        ('per = "label:tenant"\nwindow = "day"\nmax_calls = 2', 1),
        ('per = "label:tenant"\nwindow = "day"\nmax_calls = 2\noverrides.b.max_calls = 3', 0),
        ('per = "label:tenant"\nmax_calls = 9\noverrides.b.max_calls = 2', 1),
        ('per = "label:tennant"\nmax_calls = 9', 2),
        ('per = "session"\nturn = "ans*"\nmax_calls = 3', 1),
        ('per = "all"\nmax_calls = 9', 0),
        ('per = "run"\nmax_usd = 9', 2),
    ],
)
def test_check_judges_wide_budgets(tenants, budget, status):
    Path("turnmeter.toml").write_text(f"{PRICES}[[budgets]]\n{budget}")
    command("check", status=status)


def test_a_reset_takes_a_name_as_it_is_listed_and_touches_no_namesake(provider, settings):
    settings("".join(f'[[budgets]]\nper = "label:{key}"\nmax_calls = 2\n' for key in ("tenant", "user")))
    with turnmeter.turn(tenant=7, user=7):
        ask(openai_client(provider))
    assert "Say which" in command("budgets", "7", "--reset", status=2).stderr
    command("budgets", "user=7", "--reset")
    rows = json.loads(command("budgets", "--per", "tenant", "--json").stdout)["tables"]["budgets"]["rows"]
    assert [row["spent"] for row in rows] == [1]


def test_a_malformed_store_url_is_named_but_not_quoted(monkeypatch):
    monkeypatch.setenv("TURNMETER_BUDGET_STORE", "redis://:secret/word@127.0.0.1")
    told = command("budgets", status=2).stderr
    assert "malformed" in told
    assert "secret" not in told
