"""When the store is away."""

import asyncio
import contextlib
import sqlite3
import subprocess
import sys

import openai
import pytest
from support import turnmeter as command
from support.clients import ask, openai_client
from support.planted import assert_no_marker, stored_bytes
from support.redis_server import RedisServer
from support.serving import eventually

import turnmeter
from turnmeter import BudgetExceeded
from turnmeter.budgets.standings import standings
from turnmeter.recorder.budgets import sharing
from turnmeter.recorder.live import recorder

CAP = '[[budgets]]\nper = "all"\nmax_calls = 5\nwarn_at = 0\n'


@pytest.fixture
def outage(each_store, data_dir):
    @contextlib.contextmanager
    def away():
        if each_store:
            each_store.kill()
            yield
            each_store.start()
        else:
            with contextlib.closing(sqlite3.connect(data_dir / "budgets.sqlite", isolation_level=None)) as holder:
                holder.execute("BEGIN IMMEDIATE")
                yield

    return away


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(sharing, "TIMEOUT_SECONDS", 0.2)


def test_calls_go_on_under_the_processs_own_count_and_are_caught_up(outage, impatient, provider, settings):
    settings(CAP + "[alerts]\ninterval_seconds = 0")
    turnmeter.on_alert((heard := []).append)
    client = openai_client(provider)
    ask(client, "one"), ask(client, "two")
    with outage(), pytest.raises(BudgetExceeded):
        [ask(client, str(n)) for n in range(9)]
    assert len(provider.requests) == 5
    eventually(lambda: standings()[0].spent == 5)
    recorder.alerts.outbox.flush()
    assert [each.rule for each in heard] == ["budget_store", "budget_calls"]


def test_calls_may_be_refused_instead(outage, impatient, provider, settings):
    recorded = settings(CAP + '[budget_store]\nwhen_away = "refuse"')
    client = openai_client(provider)
    ask(client)
    with outage(), pytest.raises(BudgetExceeded, match="store is away") as refusal:
        ask(client, "two")
    assert (refusal.value.receipt.store_away, recorded("breach")) == (True, [])
    eventually(lambda: not recorder.turns.enforcer.shared.is_away)
    ask(client, "three")
    assert len(provider.requests) == standings()[0].spent == 2


def test_a_call_that_waits_for_the_store_holds_up_neither_the_loop_nor_the_recorder(
    each_store, data_dir, provider, settings, monkeypatch
):
    """Only the loop can end this outage, and only after another call has been recorded."""
    monkeypatch.setattr(sharing, "TIMEOUT_SECONDS", 60)
    settings('[[budgets]]\nper = "label:tenant"\nmax_calls = 5')

    async def as_tenant(client):
        with turnmeter.turn(tenant="a"):
            await ask(client)

    async def main():
        async with openai_client(provider, openai.AsyncOpenAI) as client:
            await as_tenant(client)
            if each_store:
                (holder := each_store.client()).client_pause(60_000, all=False)
            else:
                (holder := sqlite3.connect(data_dir / "budgets.sqlite")).execute("BEGIN IMMEDIATE")
            waiting = asyncio.create_task(as_tenant(client))
            await asyncio.sleep(0.1)
            await ask(client, "under no budget")
            assert (len(provider.requests), waiting.done()) == (2, False)
            holder.client_unpause() if each_store else holder.close()
            await waiting

    asyncio.run(main())
    eventually(lambda: standings()[0].spent == 2)


def test_a_redis_that_comes_back_empty_is_told_what_was_spent(tmp_path, provider, settings):
    with RedisServer(tmp_path, persists=False) as server:
        settings(f'{CAP}[budget_store]\nurl = "{server.url}"')
        client = openai_client(provider)
        [ask(client, str(n)) for n in range(3)]
        server.kill(), server.start()
        with pytest.raises(BudgetExceeded):
            [ask(client, str(n)) for n in range(9)]
        turnmeter.uninstall()
    assert len(provider.requests) == 5


def test_a_restart_that_no_call_noticed_loses_no_idle_tenants_spend(tmp_path, provider, settings):
    with RedisServer(tmp_path, persists=False) as server:
        settings(f'[[budgets]]\nper = "label:tenant"\nmax_calls = 5\n[budget_store]\nurl = "{server.url}"')
        client = openai_client(provider)
        with turnmeter.turn(tenant="idle"):
            ask(client, "one"), ask(client, "two")
        eventually(lambda: not recorder.turns.enforcer.shared._watched)
        server.kill(), server.start()
        with turnmeter.turn(tenant="busy"):
            ask(client)
        eventually(lambda: {each.value: each.spent for each in standings()} == {"idle": 2, "busy": 1})
        turnmeter.uninstall()


def test_the_stores_password_is_in_no_alert(redis_server, impatient, provider, settings, monkeypatch, caplog):
    monkeypatch.setenv("TURNMETER_BUDGET_STORE", redis_server.url.replace("//", "//someone:PLANTED@"))
    settings(CAP)
    ask(openai_client(provider))
    recorder.alerts.outbox.flush()
    assert "store is away (AuthenticationError)" in caplog.text
    assert "PLANTED" not in caplog.text


def test_a_data_directory_that_cannot_be_made_is_named_as_the_cause(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TURNMETER_DIR", str(tmp_path / "file" / "data"))
    assert "Cannot write to" in " ".join(command("run", "--", sys.executable, "-c", "").stderr.split())


def test_the_early_warning_comes_during_an_outage_and_not_again(outage, impatient, provider, settings):
    settings('[[budgets]]\nper = "all"\nmax_calls = 5\n[alerts]\ninterval_seconds = 0')
    turnmeter.on_alert((heard := []).append)
    client = openai_client(provider)
    ask(client, "one")
    with outage():
        [ask(client, str(n)) for n in range(3)]
        eventually(lambda: len(heard) == 2)
    eventually(lambda: standings()[0].spent == 4)
    recorder.alerts.outbox.flush()
    assert [each.rule for each in heard] == ["budget_store", "budget_calls_warning"]


def test_what_a_process_spent_in_an_outage_counts_once_after_it_has_ended(outage, impatient, provider, settings):
    settings(CAP)
    client = openai_client(provider)
    ask(client, "before")
    with outage():
        ask(client, "first process"), ask(client, "again")
        turnmeter.uninstall(), turnmeter.install()
        ask(client, "second process")
        turnmeter.uninstall()
    turnmeter.install()
    with pytest.raises(BudgetExceeded):
        [ask(client, str(n)) for n in range(9)]
    turnmeter.uninstall()
    assert len(provider.requests) == standings()[0].spent == 5


def test_a_running_worker_catches_up_for_those_that_ended_in_an_outage(outage, provider, settings, data_dir):
    settings(CAP.replace("5", "50"))
    ask(openai_client(provider))
    body = '{"model": "m", "messages": [{"role": "user", "content": "PLANTED"}]}'
    program = f"import urllib3; urllib3.request('POST', '{provider.url}/v1/chat/completions', json={body})"
    worker = [sys.executable, "-c", f"import turnmeter; turnmeter.install(); {program}"]
    with outage():
        workers = [subprocess.Popen(worker) for _ in range(3)]
        assert [each.wait(120) for each in workers] == [0] * 3
    eventually(lambda: standings()[0].spent == 4)
    turnmeter.uninstall()
    assert (len(provider.requests), standings()[0].spent, list(data_dir.glob("arrears/*"))) == (4, 4, [])


def test_spend_that_awaits_one_store_is_kept_from_another_and_holds_no_text(
    redis_server, impatient, provider, settings, data_dir, monkeypatch
):
    monkeypatch.setenv("TURNMETER_BUDGET_STORE", redis_server.url.replace("//", "//someone:PLANTED@"))
    settings(CAP)
    ask(client := openai_client(provider), "PLANTED")
    turnmeter.uninstall()
    monkeypatch.delenv("TURNMETER_BUDGET_STORE")
    turnmeter.install()
    ask(client)
    turnmeter.uninstall()
    assert (standings()[0].spent, len(list(data_dir.glob("arrears/*")))) == (1, 1)
    assert_no_marker(stored_bytes(data_dir))


def test_an_account_that_was_forgotten_in_an_outage_is_caught_up(outage, impatient, provider, settings, monkeypatch):
    monkeypatch.setattr(sharing, "_MAX_ACCOUNTS", 1)
    settings('[[budgets]]\nper = "label:tenant"\nmax_calls = 50')
    client = openai_client(provider)

    def chat(tenant):
        with turnmeter.turn(tenant=tenant):
            ask(client)

    chat("a")
    with outage():
        [chat(tenant) for tenant in "babab"]
    eventually(lambda: not recorder.turns.enforcer.shared.is_away)
    turnmeter.uninstall()
    assert {each.value: each.spent for each in standings()} == {"a": 3, "b": 3}
