"""A dollar budget neither leaks nor causes an outage."""

import asyncio
import contextlib
from itertools import count
from pathlib import Path

import openai
import pytest
from support import sql
from support.clients import SENDERS, ask, chat_body, openai_client
from support.provider import Raw, sse
from support.replies import chat, plain, response

import turnmeter
from turnmeter import prices


def sent_until_refused(provider, send, **budget):
    with pytest.raises(turnmeter.BudgetExceeded) as refusal, turnmeter.turn(**budget):
        [send(f"Step {number}") for number in range(99)]
    return sum(bool(request.body) for request in provider.requests), refusal.value.receipt


def test_a_model_with_no_price_is_charged_high_rates_and_named_once(provider, recorded, caplog):
    provider.play(plain(chat("next-year")))
    client = openai_client(provider)
    sent, receipt = sent_until_refused(provider, lambda text: ask(client, text), max_usd=0.1)
    assert (sent, receipt.cost_usd, receipt.estimated) == (5, pytest.approx(5 * 0.0225), True)
    assert sum("next-year has no price" in message for message in caplog.messages) <= 1


def test_prices_that_cannot_be_loaded_are_no_outage(provider, recorded, data_dir):
    data_dir.mkdir(exist_ok=True)
    Path(data_dir, "prices.json").write_text("{")
    prices.configured.cache_clear()
    provider.play(plain(chat()))
    client = openai_client(provider)
    assert sent_until_refused(provider, lambda text: ask(client, text), max_usd=0.1)[0] == 5


@pytest.mark.parametrize(("polls", "sent"), [(2, 2), (0, 5)])
def test_a_background_response_spends_its_usage_or_until_then_an_estimate(provider, recorded, polls, sent):
    def reply(request):
        if request.body:
            return plain(response(id=f"resp_{next(numbers)}", status="queued", background=True, usage=None))
        usage = {"input_tokens": 60_000, "output_tokens": 10_000}
        return plain(response(id=request.path.rpartition("/")[2], model="gpt-4o", background=True, usage=usage))

    def research(text):
        job = client.responses.create(model="gpt-5", input=text, background=True)
        [client.responses.retrieve(job.id) for _ in range(polls)]

    client, numbers = openai_client(provider), count()
    provider.play(reply)
    found, receipt = sent_until_refused(provider, research, max_usd=0.4)
    assert (found, receipt.cost_usd) == (sent, pytest.approx(0.5 if polls else 0.4, abs=0.001))


def test_a_stream_without_usage_is_charged_for_its_silence_as_reasoning(provider, recorded):
    provider.play(Raw([3.5, *sse({"model": "gpt-4o", "choices": [{"delta": {"content": "42"}}]}, "[DONE]")]))
    client = openai_client(provider)
    sent, receipt = sent_until_refused(provider, lambda text: list(ask(client, text, stream=True)), max_tokens=50)
    assert (sent, receipt.tokens > 50) == (1, True)


@pytest.mark.parametrize("library", ["httpx2", "aiohttp", "requests"])
def test_a_reply_that_was_lost_may_have_been_billed(provider, recorded, library):
    words = sse(*[{"choices": [{"delta": {"content": "word"}}]}] * 9)
    endings = {
        "limited": plain({"error": {"code": "rate_limit_exceeded"}}, 429),
        "dropped": Raw(words, cut=True),
        "dropped in silence": Raw([], cut=True),
        "timed out": Raw([b"{}"], delay=3),
    }
    for name, reply in endings.items():
        provider.play(reply)
        with contextlib.suppress(Exception), turnmeter.turn(name):
            SENDERS[library](provider.url + "/v1/chat/completions", chat_body(), 1 if reply.delay else 10)
    marked = {row["turn_name"]: row["cost_missing"] for row in sql("SELECT turn_name, cost_missing FROM turns")}
    assert marked == {name: name != "limited" for name in endings}


def test_a_cancelled_call_to_a_deployment_has_the_model_that_served_it_before(provider, recorded):
    async def main():
        client = openai.AsyncAzureOpenAI(azure_endpoint=provider.url, api_key="k", api_version="v")
        await ask(client, model="support-prod")
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(ask(client, model="support-prod"), 0.5)

    provider.play(plain(chat()), Raw([b"{}"], delay=3))
    asyncio.run(main())
    assert [(call["model"], call.get("outcome")) for call in recorded()] == [("gpt-4o", None), ("gpt-4o", "cancelled")]
