"""Turns inferred from the wire, and the cause of each call."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import httpx2
import openai
import pytest
import tenacity
import trio
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import sql
from support.clients import CLAUDE, GPT, anthropic_client, ask, chat_body, openai_client, user
from support.provider import Call, Fail, Raw, Say

import turnmeter

WEATHER = Call("weather", {"city": "Paris"})


def with_result(messages, answer, result="sunny"):
    message = answer.choices[0].message
    reply = {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": result}
    return [*messages, message.model_dump(exclude_none=True), reply]


def tool_then_answer(request):
    return Say("done") if len(request.json["messages"]) > 3 else WEATHER


def test_sdk_retries_keep_their_reasons_and_their_backoff(provider, recorded):
    provider.play(Fail(429), Fail(500), Say("done"))
    ask(openai_client(provider))
    assert recorded.turns() == [["first", "transport_retry", "transport_retry"]]
    assert recorded.column("provoked_by") == [None, "429", "500"]
    assert recorded.column("layer") == [None, "openai", "openai"]
    assert all(wait_ms >= 10 for wait_ms in recorded.column("wait_ms")[1:])


def test_four_outer_tries_of_three_are_twelve_calls(provider, recorded):
    provider.play(Fail(500))
    with pytest.raises(tenacity.RetryError):
        tenacity.Retrying(stop=tenacity.stop_after_attempt(4))(ask, openai_client(provider))
    tries = ["transport_retry"] * 2
    assert recorded.turns() == [["first", *tries, *["resend", *tries] * 3]]
    assert len(provider.requests) == 12
    assert set(recorded.column("layer")) == {None, "openai", "tenacity"}


def test_the_same_request_to_another_provider_is_a_fallback(provider, recorded):
    provider.play(Fail(500), Say("done"))
    with pytest.raises(openai.InternalServerError):
        ask(openai_client(provider, max_retries=0))
    anthropic_client(provider).messages.create(model=CLAUDE, max_tokens=9, messages=[user("hello")])
    assert recorded.turns() == [["first", "fallback"]]


def test_identical_prompts_are_separate_turns(provider, recorded):
    client = openai_client(provider)
    ask(client), ask(client)
    assert recorded.turns() == [["first"], ["first"]]


def test_new_user_input_opens_a_turn_of_the_same_conversation(provider, recorded):
    client = openai_client(provider)
    ask(client)
    ask(client, messages=[user("hello"), {"role": "assistant", "content": "done"}, user("and then?")])
    assert recorded.turns() == [["first"], ["first"]]
    assert len(set(recorded.column("conversation_id"))) == 1


def test_a_hand_written_complaint_is_a_reask(provider, recorded):
    client = openai_client(provider)
    ask(client)
    ask(client, messages=[user("hello"), {"role": "assistant", "content": "done"}, user("That is not valid JSON.")])
    assert recorded.turns() == [["first", "reask"]]


def test_a_tools_own_validation_error_is_a_tool_result(provider, recorded):
    provider.play(WEATHER, Say("done"))
    client = openai_client(provider)
    ask(client, messages=with_result([user("hello")], ask(client), "Validation Error: no such city"))
    assert recorded.turns() == [["first", "tool_result"]]


def test_a_previous_response_id_continues_the_turn(provider, recorded):
    provider.play(WEATHER, Say("done"))
    create = openai_client(provider).responses.create
    first = create(model=GPT, input="hello")
    output = {"type": "function_call_output", "call_id": first.output[0].call_id, "output": "sunny"}
    second = create(model=GPT, input=[output], previous_response_id=first.id)
    create(model=GPT, input="thanks", previous_response_id=second.id)
    assert recorded.turns() == [["first", "tool_result"], ["first"]]
    assert recorded()[1]["tool_results"] == [{"tool": "weather", "chars": 5, "untimed": True}]


def test_a_tool_result_finds_its_turn_when_the_history_was_trimmed(provider, recorded):
    reply = {
        "choices": [
            {
                "message": {
                    "role": "assistant",
                    "tool_calls": [
                        {"id": "call_a8Kq93Lm2", "type": "function", "function": {"name": "f", "arguments": "{}"}}
                    ],
                }
            }
        ]
    }
    provider.play(Raw([json.dumps(reply).encode()], headers={"content-type": "application/json"}), Say("done"))
    client = openai_client(provider)
    ask(client, messages=with_result([user("a summary")], ask(client)))
    assert recorded.turns() == [["first", "tool_result"]]


def converse(client, text, barrier):
    messages = [user(text)]
    while True:
        barrier.wait(30)
        answer = ask(client, messages=messages)
        if not answer.choices[0].message.tool_calls:
            return
        messages = with_result(messages, answer)


@pytest.mark.parametrize("texts", [["same"] * 12, list("abcdefghijkl")], ids=["identical", "different"])
def test_concurrent_conversations_never_merge(provider, recorded, texts):
    provider.play(tool_then_answer)
    client, barrier = openai_client(provider), threading.Barrier(12)
    with ThreadPoolExecutor(12) as pool:
        list(pool.map(lambda text: converse(client, text, barrier), texts))
    assert recorded.turns() == [["first", "tool_result", "tool_result"]] * 12


def test_identical_conversations_with_no_call_ids_never_merge(provider, recorded):
    call = {"role": "model", "parts": [{"functionCall": {"name": "f", "args": {}}}]}
    provider.play(Raw([json.dumps({"candidates": [{"content": call, "finishReason": "STOP"}]}).encode()]))
    contents = [{"role": "user", "parts": [{"text": "hi"}]}]
    result = {"role": "user", "parts": [{"functionResponse": {"name": "f", "response": {}}}]}
    with httpx2.Client() as client:
        for body in [contents] * 5 + [[*contents, call, result]] * 5:
            client.post(provider.url + "/v1beta/models/g:generateContent", json={"contents": body})
    assert recorded.turns() == [["first", "tool_result"]] * 5


def test_a_task_that_sends_the_prompt_another_is_retrying_is_no_resend(provider, recorded):
    async def main():
        async with openai_client(provider, openai.AsyncOpenAI) as client:
            retrying = asyncio.create_task(ask(client))
            while not recorded():
                await asyncio.sleep(0.005)
            await ask(client)
            await retrying

    provider.play(Raw([b"{}"], 429, {"retry-after-ms": "700"}), Say("done"))
    asyncio.run(main())
    assert recorded.turns() == [["first", "transport_retry"], ["first"]]


def test_a_trio_task_that_sends_the_prompt_of_one_beside_it_is_no_resend(provider, recorded):
    async def main():
        async with httpx2.AsyncClient() as client:
            send = partial(client.post, provider.url + "/chat/completions", content=chat_body())
            await send()
            async with trio.open_nursery() as nursery:
                nursery.start_soon(send)
            await send()

    provider.play(Fail(500), Say("done"))
    trio.run(main)
    assert recorded.turns() == [["first", "resend"], ["first"]]


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(order=st.lists(st.integers(0, 3), min_size=1, max_size=12))
def test_any_interleaving_of_tool_loops_keeps_them_apart(provider, recorded, order):
    provider.play(WEATHER)
    client, histories, before = openai_client(provider), {}, len(recorded())
    for who in order:
        messages = histories.get(who, [user("same")])
        histories[who] = with_result(messages, ask(client, messages=messages))
    turn_ids = recorded.column("turn_id")[before:]
    assert len(set(zip(order, turn_ids, strict=True))) == len(set(order)) == len(set(turn_ids))


def test_embeddings_are_priced_but_are_no_calls_of_a_turn(provider, recorded):
    usage = {"model": "text-embedding-3-small", "data": [{"embedding": [0.5]}], "usage": {"prompt_tokens": 1_000_000}}
    provider.play(Raw([json.dumps(usage).encode()], headers={"content-type": "application/json"}))
    with turnmeter.turn(max_calls=0):
        openai_client(provider).embeddings.create(model="text-embedding-3-small", input="hi")
    assert sql("SELECT calls, cost_usd FROM turns") == [{"calls": 0, "cost_usd": pytest.approx(0.02)}]
