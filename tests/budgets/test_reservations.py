"""Calls in flight count against a limit, and a turn's budget follows it into other processes."""

import asyncio
import contextlib
import json
import multiprocessing
import sys
import threading
import time
from base64 import urlsafe_b64encode
from concurrent.futures import ThreadPoolExecutor

import httpx2
import openai
import pytest
import trio
from support import stacks
from support import turnmeter as command
from support.clients import ask, chat_body, openai_client
from support.provider import HOLD, Raw, Say
from support.serving import eventually

import turnmeter
from turnmeter import BudgetExceeded
from turnmeter.budgets.standings import standings
from turnmeter.budgets.store import open_store
from turnmeter.recorder.budgets import reservations, sharing
from turnmeter.recorder.budgets.margins import Margins
from turnmeter.recorder.live import recorder

CALL_USD = 0.000021  # 100 tokens in and 10 out
PROMPT = "x" * 400
each_scope = pytest.mark.parametrize("scope", [{}, {"per": "all"}], ids=["turn", "all"])


def in_threads(provider, count, **fields):
    client = openai_client(provider)
    with ThreadPoolExecutor(count) as pool:
        return [pool.submit(ask, client, f"{n}{PROMPT}", **fields) for n in range(count)]


def in_tasks(provider, count, **fields):
    async def main():
        async with openai_client(provider, openai.AsyncOpenAI) as client:
            calls = (ask(client, f"{n}{PROMPT}", **fields) for n in range(count))
            return await asyncio.gather(*calls, return_exceptions=True)

    return asyncio.run(main())


def in_trio(provider, count, **fields):
    async def send(client, n):
        with contextlib.suppress(BudgetExceeded):
            await client.post(provider.url + "/v1/chat/completions", content=chat_body(f"{n}{PROMPT}", **fields))

    async def main():
        async with httpx2.AsyncClient(timeout=60) as client, trio.open_nursery() as nursery:
            for n in range(count):
                nursery.start_soon(send, client, n)

    trio.run(main)


@each_scope
@pytest.mark.parametrize("run", [in_threads, in_tasks, in_trio])
def test_calls_at_once_overshoot_by_one_at_most_and_none_is_refused_early(each_store, provider, recorded, run, scope):
    with pytest.raises(BudgetExceeded), turnmeter.turn(max_usd=4.5 * CALL_USD, **scope):
        run(provider, 20, max_tokens=20)
    assert len(provider.requests) == len(recorded()) == 5


@pytest.mark.parametrize(
    ("fields", "usage"),
    [
        ({"max_tokens": 200, "n": 8}, {"prompt_tokens": 100, "completion_tokens": 1600}),
        ({}, {"prompt_tokens": 100, "completion_tokens": 16_000}),
        ({"max_tokens": 1}, {"prompt_tokens": len(PROMPT), "completion_tokens": 1}),
    ],
    ids=["several replies", "a long reply", "a token for each character"],
)
def test_a_first_burst_of_costly_calls_overshoots_by_one_at_most(provider, recorded, monkeypatch, fields, usage):
    monkeypatch.setattr(recorder.turns.enforcer, "margins", Margins())  # as in a new process

    def slowly(request):
        time.sleep(0.1)  # so that all are asked for before any has ended
        return Raw([json.dumps({"choices": [], "usage": usage}).encode()], headers={"content-type": "application/json"})

    provider.play(slowly)
    with pytest.raises(BudgetExceeded), turnmeter.turn(max_tokens=int(2.5 * sum(usage.values()))):
        in_tasks(provider, 20, **fields)
    assert len(provider.requests) == 3


@each_scope
def test_calls_well_within_a_budget_run_side_by_side(provider, recorded, scope):
    together = threading.Barrier(20, timeout=30)
    provider.play(lambda request: (together.wait(), Say("done"))[1])
    with turnmeter.turn(max_usd=1, **scope):
        assert all(reply.choices for reply in in_tasks(provider, 20))


def test_a_call_that_is_cancelled_while_it_waits_is_not_counted(each_store, provider, recorded):
    provider.play(Raw([answer := threading.Event(), b"{}"], headers={}), Say("done"))

    async def main():
        async with openai_client(provider, openai.AsyncOpenAI) as client:
            first = asyncio.create_task(ask(client))
            while not provider.requests:
                await asyncio.sleep(0.01)
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(ask(client, "waits"), 0.2)
            answer.set()
            await first
            await ask(client, "goes")

    with turnmeter.turn(max_tokens=1000, max_calls=2, per="all"):
        asyncio.run(main())
    assert len(provider.requests) == len(recorded()) == standings()[0].spent == 2


def test_a_stream_that_is_left_unread_does_not_hold_up_the_call_that_it_waits_for(provider, recorded):
    client = openai_client(provider)
    with turnmeter.turn(max_tokens=1000) as opened:
        stream = ask(client, stream=True, stream_options={"include_usage": True})
        ask(client, "meanwhile")
        list(stream)
    assert opened.left.tokens == 780


def test_a_killed_workers_hold_lapses_and_its_call_still_counts(each_store, provider, recorded, monkeypatch):
    from turnmeter.budgets import redis_store, sqlite_store, store

    monkeypatch.setattr(sqlite_store, "LEASE_SECONDS", 0.5)
    monkeypatch.setattr(redis_store, "_POST", redis_store._POST.replace(f"now + {store.LEASE_SECONDS}}}", "now + 0.5}"))
    provider.play(Raw([HOLD]), Say("done"))
    budget = turnmeter.turn(max_tokens=1000, max_calls=2, per="all")
    worker = multiprocessing.get_context("fork").Process(target=budget(lambda: ask(openai_client(provider))))
    worker.start()
    while not provider.requests:
        worker.join(0.01)
    worker.kill()
    with budget as opened:
        ask(openai_client(provider))
    assert (opened.left.calls, opened.left.tokens) == (0, 890)


def test_a_long_calls_hold_is_renewed(each_store, provider, recorded, data_dir, monkeypatch):
    monkeypatch.setattr(sharing, "LEASE_SECONDS", 0)
    provider.play(Raw([answer := threading.Event(), b"{}"], headers={}))
    store = open_store(each_store and each_store.url, data_dir)

    def lapses():
        return [hold[2] for balance in store.balances().values() for hold in balance.holds]

    with turnmeter.turn(max_tokens=1000, per="all"), ThreadPoolExecutor(1) as pool:
        pool.submit(ask, openai_client(provider))
        first = eventually(lapses)
        eventually(lambda: lapses() > first)
        answer.set()
    eventually(lambda: not lapses())


POOL = """
import contextlib, multiprocessing, sys, urllib3, turnmeter
from concurrent.futures import ProcessPoolExecutor

def job(n):
    with contextlib.suppress(turnmeter.BudgetExceeded):
        urllib3.PoolManager().request("POST", sys.argv[1], json={"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "x"}]})

if __name__ == "__main__":
    with contextlib.suppress(turnmeter.BudgetExceeded), turnmeter.turn(max_calls=4) as opened:
        job(0)
        HOW
        assert opened.left.calls == 0 and opened.spent.lower_bound
        job(0)
"""  # noqa: E501
WAYS = {
    "pool": "with multiprocessing.get_context('fork').Pool(2) as pool: pool.map(job, range(9))",
    "spawn": "with ProcessPoolExecutor(2, multiprocessing.get_context('spawn')) as pool: list(pool.map(job, range(9)))",
    "fork": "[(each := multiprocessing.get_context('fork').Process(target=job, args=[n])).start() or each.join() for n in range(5)]",  # noqa: E501
}


@pytest.mark.parametrize("way", WAYS)
def test_a_turns_budget_follows_it_into_other_processes(each_store, provider, tmp_path, way):
    (tmp_path / "pool.py").write_text(POOL.replace("HOW", WAYS[way]))
    command("run", "-q", "--", sys.executable, "pool.py", provider.url + "/v1/chat/completions")
    assert len(provider.requests) == 4


JOINING = """
import sys, urllib3, turnmeter
with turnmeter.turn(join=sys.argv[2]):
    for n in range(9):
        urllib3.request("POST", sys.argv[1], json={"model": "m", "messages": [{"role": "user", "content": "x"}]})
"""


def test_a_turns_budget_follows_its_link_into_another_service(each_store, provider, recorded):
    client, url = openai_client(provider), provider.url + "/v1/chat/completions"
    with pytest.raises(BudgetExceeded), turnmeter.turn("outer", max_calls=3), turnmeter.turn() as inner:  # noqa: PT012
        ask(client)
        service = command("run", "-q", "--", sys.executable, "-c", JOINING, url, link := inner.link, status=1)
        ask(client)
    assert "BudgetExceeded" in service.stderr
    assert (len(provider.requests), inner.link) == (3, link)


HUGE_LIMIT = urlsafe_b64encode(b'[[{"max_calls": %d}, "abc"]]' % 10**400).decode()


@pytest.mark.parametrize("damage", ["", "!", "W1td", "é" * 9999, pytest.param(HUGE_LIMIT, id="huge limit")])
def test_a_damaged_link_still_joins(provider, recorded, damage):
    with turnmeter.turn(join=f"budgets.{damage}~abc"):
        ask(openai_client(provider))
    assert recorded.column("turn_id") == ["abc"]


@pytest.mark.parametrize("name", ["openai_aiohttp", "google_genai_async", "boto3"])
def test_a_shared_budgets_refusal_comes_straight_through_a_stack(provider, recorded, name):
    provider.play(Say('{"name": "Ada", "age": 36}'))
    with pytest.raises(BudgetExceeded), turnmeter.turn(max_calls=1, max_usd=1, per="all"):  # noqa: PT012
        stacks.run(name, provider)
        with pytest.raises(BudgetExceeded):
            stacks.run(name, provider)
    assert len(provider.requests) == 1


@each_scope
def test_a_blocking_call_on_an_event_loop_does_not_wait_for_that_loops_calls(provider, recorded, scope, monkeypatch):
    monkeypatch.setattr(reservations, "_MAX_WAIT_SECONDS", 20)
    answer = threading.Event()
    provider.play(lambda request: (answer.wait(60), Say("late"))[1], Say("done"))

    async def main():
        async with openai_client(provider, openai.AsyncOpenAI) as client:
            under_way = asyncio.create_task(ask(client))
            while not provider.requests:
                await asyncio.sleep(0.01)
            ask(openai_client(provider), "blocks the loop")
            answer.set()
            await under_way

    with turnmeter.turn(max_tokens=1000, **scope):
        asyncio.run(main())
    assert len(provider.requests) == 2
