"""With a cap of N, the provider receives N requests and the caller catches one BudgetExceeded, with no backoff."""

import asyncio
import contextlib
import json
import logging
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from support import stacks
from support.clients import ask, openai_client
from support.provider import Call, Fail, Raw, Say

import turnmeter
from turnmeter import BudgetExceeded
from turnmeter.recorder.live import recorder

each_stack = pytest.mark.parametrize("name", stacks.STACKS)
ANSWER = Say(json.dumps({"name": "Ada", "age": 36}))
SLOW_DOWN = Raw([b'{"error": {"type": "overloaded"}}'], 503, {"retry-after": "50", "content-type": "application/json"})
# With one failure, these have nothing to retry: the provider's own error is the right one.
NO_SECOND_TRY = ("anthropic_without_retries", "langchain_with_retry_stream")


@pytest.fixture
def no_backoff(monkeypatch):
    def refuse(sleep):
        def checked(seconds, *args, **kwargs):
            if seconds >= 0.3 and threading.current_thread().daemon is False:
                slept.append(seconds)
            return sleep(min(seconds, 0.3), *args, **kwargs)

        return checked

    slept = []
    monkeypatch.setattr(time, "sleep", refuse(time.sleep))
    monkeypatch.setattr(asyncio, "sleep", refuse(asyncio.sleep))
    yield
    assert slept == []


@each_stack
def test_a_refusal_comes_straight_through_every_stack(provider, recorded, no_backoff, name):
    provider.play(ANSWER)
    with pytest.raises(BudgetExceeded), turnmeter.turn(max_calls=1):  # noqa: PT012
        stacks.run(name, provider)
        with pytest.raises(BudgetExceeded):  # so it is not merely the turn's end that converts it
            stacks.run(name, provider)
    assert len(provider.requests) == 1
    assert len(recorded("breach")) == 1
    stacks.run(name, provider)
    assert len(provider.requests) == 2


@pytest.mark.parametrize("name", [name for name in stacks.STACKS if name not in NO_SECOND_TRY])
def test_a_retry_past_the_cap_is_refused_before_its_backoff_with_no_turn_marked(provider, settings, no_backoff, name):
    settings("[[budgets]]\nmax_calls = 1")
    provider.play(SLOW_DOWN)
    with pytest.raises(BudgetExceeded) as refusal:
        stacks.run(name, provider)
    assert len(provider.requests) == refusal.value.receipt.calls == 1


def test_a_last_call_that_fails_with_no_retry_keeps_its_own_error(provider, recorded):
    provider.play(Fail(500))
    with pytest.raises(openai.InternalServerError), turnmeter.turn(max_calls=1):
        ask(openai_client(provider, max_retries=0))
    assert recorded("breach") == []


def test_a_call_made_while_handling_a_refusal_retries_as_usual(provider, recorded):
    provider.play(Fail(429), Say("done"))
    client = openai_client(provider)
    try:
        with turnmeter.turn(max_calls=0):
            ask(client)
    except BudgetExceeded:
        ask(client, "apologise")
    assert recorded.column("status") == [429, 200]


def test_a_swallowed_refusal_is_raised_at_the_turns_end_with_the_receipt(provider, recorded):
    provider.play(Call("weather", {}))
    client = openai_client(provider)
    with pytest.raises(BudgetExceeded) as refusal, turnmeter.turn("answer", max_calls=2):  # noqa: PT012
        for _ in range(3):
            with contextlib.suppress(Exception):
                ask(client)
    receipt = pickle.loads(pickle.dumps(refusal.value)).receipt
    assert (receipt.turn_name, receipt.calls, receipt.tokens) == ("answer", 2, 220)
    assert [call.tool_calls for call in receipt.latest_calls] == [("weather",)] * 2
    assert "answer reached max_calls=2: 2 calls, 220 tokens" in str(refusal.value)
    assert repr(refusal.value) == f"BudgetExceeded(max_calls=2, turn={receipt.turn_id})"
    assert recorded.column("error_type", "turn") == ["BudgetExceeded"]


def test_twenty_threads_send_exactly_the_cap(provider, recorded):
    client, barrier = openai_client(provider), threading.Barrier(20)
    with pytest.raises(BudgetExceeded), turnmeter.turn(max_calls=3), ThreadPoolExecutor(20) as pool:
        futures = [pool.submit(lambda: (barrier.wait(30), ask(client))) for _ in range(20)]
    assert len(provider.requests) == 3
    assert sum(isinstance(future.exception(), BudgetExceeded) for future in futures) == 17


@pytest.mark.parametrize("how", ["gather", "swallowing", "group"])
def test_twenty_tasks_send_exactly_the_cap(provider, recorded, how):
    async def ask_later(client, n):
        await asyncio.sleep(n * 0.002)  # some are still to start when the turn ends
        await ask(client)

    async def main():
        async with openai_client(provider, openai.AsyncOpenAI) as client:
            with pytest.raises(BudgetExceeded):  # noqa: PT012
                async with turnmeter.turn(max_calls=3), asyncio.TaskGroup() as group:
                    start = group.create_task if how == "group" else asyncio.create_task
                    tasks = [start(ask_later(client, n)) for n in range(20)]
                    if how != "group":
                        await asyncio.gather(*tasks, return_exceptions=how == "swallowing")
            await asyncio.gather(*tasks, return_exceptions=True)

    asyncio.run(main())
    assert len(recorded()) == 3
    assert len(provider.requests) == 3 or how == "group"  # which cancels those that are under way


def test_a_nested_turn_spends_from_its_parent(provider, recorded):
    client = openai_client(provider)
    with pytest.raises(BudgetExceeded) as refusal, turnmeter.turn("parent", max_calls=5):  # noqa: PT012
        [ask(client) for _ in range(3)]
        with turnmeter.turn("child", max_calls=10):
            [ask(client) for _ in range(4)]
    assert (len(provider.requests), refusal.value.receipt.turn_name, refusal.value.receipt.calls) == (5, "parent", 5)


def test_a_parent_carries_on_after_its_childs_own_budget_stops_it(provider, recorded):
    client = openai_client(provider)
    with turnmeter.turn("parent", max_calls=5):
        with pytest.raises(BudgetExceeded), turnmeter.turn("child", max_calls=0):
            ask(client)
        ask(client)
    assert len(provider.requests) == 1


@pytest.mark.parametrize(
    ("budget", "fields", "sent"),
    [
        ({"max_tokens": 300}, {}, 3),  # 110 a call, so the last one overshoots
        ({"max_usd": 0.00004}, {}, 2),  # $0.000021 a call
        ({"max_usd": 0.005}, {"model": "not-a-known-model"}, 3),  # $0.00225 a call, at the high rates
        ({"max_tokens": 250}, {"stream": True, "text": "x" * 396}, 3),  # no usage: 99 + 1 by size
    ],
)
def test_tokens_and_dollars_stop_the_next_call(provider, recorded, budget, fields, sent):
    client = openai_client(provider)
    with pytest.raises(BudgetExceeded) as refusal, turnmeter.turn(**budget):
        [list(ask(client, **fields)) for _ in range(9)]
    assert len(provider.requests) == sent
    assert ("estimated" in str(refusal.value)) == ("model" in fields)


def test_seconds_stop_the_next_call(provider, recorded):
    client = openai_client(provider)
    with pytest.raises(BudgetExceeded, match="max_seconds"), turnmeter.turn(max_seconds=0.05):
        time.sleep(0.06), ask(client)
    assert provider.requests == []


def test_a_budget_holds_without_run_or_install(provider, data_dir):
    try:
        with pytest.raises(BudgetExceeded), turnmeter.turn(max_calls=0):
            ask(openai_client(provider))
    finally:
        turnmeter.uninstall()


def test_settings_give_budgets_by_turn_name_and_by_agent(provider, settings):
    settings('[[budgets]]\nturn = "support-*"\nmax_calls = 1\n[[budgets]]\nagent = "critic"\nmax_calls = 2')
    client = openai_client(provider)
    with turnmeter.turn("sales"):
        ask(client), ask(client)
    with pytest.raises(BudgetExceeded), turnmeter.turn("support-eu"):
        ask(client), ask(client)
    with pytest.raises(BudgetExceeded), turnmeter.turn("review"):  # noqa: PT012
        ask(client)
        for _ in range(3):
            with turnmeter.turn(agent="critic"):
                ask(client)
    assert len(provider.requests) == 2 + 1 + 3


def test_alerts_go_to_logging_a_callback_and_a_webhook_off_the_calling_thread(provider, settings, caplog):
    from support.provider import Provider

    with Provider() as slack:
        slack.play(Raw([b"ok"]))
        recorded = settings(f'[alerts]\nwebhook_url = "{slack.url}/hook"\ninterval_seconds = 60')
        heard, client = [], openai_client(provider)
        turnmeter.on_alert(lambda alert: heard.append((alert.rule, threading.current_thread().name)))
        for _ in range(3):
            with turnmeter.turn("<!channel>", max_calls=1, action="alert"):
                ask(client), ask(client), ask(client)
        recorder.alerts.outbox.flush()
    assert len(provider.requests) == 9
    assert recorded.column("stopped", "breach") == [False] * 3
    assert heard == [("budget_calls", "turnmeter-alerts")]
    [posted] = slack.requests
    assert posted.json["text"].endswith("&lt;!channel&gt; went over max_calls=1")
    assert [each.levelno for each in caplog.records if each.name == "turnmeter.alerts"] == [logging.WARNING]
