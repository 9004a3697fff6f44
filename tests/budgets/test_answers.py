"""With `action = "answer"`, the last call that a budget allows has tool use turned off."""

import contextlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import anthropic
import pytest
import urllib3
from google import genai
from support.clients import CLAUDE, GPT, SENDERS, anthropic_client, ask, chat_body, openai_client, user
from support.provider import Call, Raw, Say
from support.proxy import Proxy
from support.serving import eventually

import turnmeter
from turnmeter import BudgetExceeded

SCHEMA = {"type": "object", "properties": {}}
TOOLS = [{"type": "function", "function": {"name": "search", "parameters": SCHEMA}}]
GEMINI_REPLY = {"candidates": [{"content": {"role": "model", "parts": [{"text": "done"}]}, "finishReason": "STOP"}]}


def eager(request):
    """A model that uses a tool whenever it may."""
    return Say("the answer") if request.json.get("tool_choice") == "none" else Call("search", {})


@pytest.mark.parametrize(
    ("budget", "calls"),
    [({"max_calls": 3}, 3), ({"max_calls": 3, "per": "all"}, 3), ({"max_tokens": 2000}, 15), ({"max_usd": 0.001}, 36)],
)
def test_an_agent_that_would_never_stop_ends_with_an_answer(provider, recorded, budget, calls):
    provider.play(eager)
    client, messages = openai_client(provider), [user("look it up")]
    with turnmeter.turn(action="answer", **budget):
        while (reply := ask(client, messages=messages, tools=TOOLS).choices[0].message).tool_calls:
            messages[1:] = [reply, {"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": "more"}]
    assert reply.content == "the answer"
    assert calls <= len(provider.requests) <= calls * 4 // 3
    assert provider.requests[-1].json["tools"] == TOOLS


def test_each_providers_sdk_sends_its_own_switch(provider, recorded):
    gemini = genai.Client(api_key="key", http_options={"base_url": provider.url})
    calls = [
        lambda: openai_client(provider).responses.create(
            model=GPT, input="hi", tools=[{"type": "function", "name": "search", "parameters": SCHEMA}]
        ),
        lambda: anthropic_client(provider).messages.create(
            model=CLAUDE, max_tokens=9, messages=[user("hi")], tools=[{"name": "search", "input_schema": SCHEMA}]
        ),
        lambda: gemini.models.generate_content(
            model="gemini-2.5-flash", contents="hi", config={"tools": [{"function_declarations": [{"name": "search"}]}]}
        ),
    ]
    provider.play(Say("done"), Say("done"), Raw([json.dumps(GEMINI_REPLY).encode()], headers={}))
    for call in calls:
        with turnmeter.turn(max_calls=1, action="answer"):
            call()
    responses, claude, google = (each.json for each in provider.requests)
    assert (responses["tool_choice"], claude["tool_choice"]) == ("none", {"type": "none"})
    assert google["toolConfig"] == {"functionCallingConfig": {"mode": "NONE"}}


def test_anthropics_tool_runner_ends_with_an_answer_though_its_thread_holds_the_tools(provider, recorded):
    @anthropic.beta_tool
    def search() -> str:
        """Finds more."""
        return "more"

    provider.play(lambda request: Say("the answer") if "tool_choice" in request.json else Call("search", {}))
    messages, asked = anthropic_client(provider).beta.messages, {"model": CLAUDE, "max_tokens": 9}
    with turnmeter.turn(max_calls=3, action="answer"):
        last = messages.tool_runner(**asked, messages=[user("hi")], tools=[search]).until_done()
    assert (last.content[0].text, len(provider.requests)) == ("the answer", 3)
    with turnmeter.turn(max_calls=1, action="answer"):
        messages.create(**asked, messages=[user("with no tools")])
    assert "tool_choice" not in provider.requests[-1].json


@pytest.mark.parametrize("sender", SENDERS)
def test_every_transport_changes_only_the_last_call_and_then_stops(provider, recorded, sender):
    with contextlib.suppress(BudgetExceeded), turnmeter.turn(max_calls=2, action="answer"):
        for _ in range(3):
            SENDERS[sender](provider.url + "/v1/chat/completions", body := chat_body("é", tools=TOOLS))
    assert [each.json for each in provider.requests] == [json.loads(body), json.loads(body) | {"tool_choice": "none"}]


@pytest.mark.parametrize(
    "fields", [{}, {"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "search"}}}]
)
def test_a_request_with_no_tools_or_one_named_tool_goes_as_it_is(provider, recorded, fields):
    with turnmeter.turn(max_calls=1, action="answer"):
        ask(openai_client(provider), **fields)
    assert provider.requests[0].json.get("tool_choice") == fields.get("tool_choice")


def test_the_proxy_asks_for_an_answer_too(provider):
    with Proxy(provider.url, "--max-calls", "1", "--answer") as proxy:
        assert urllib3.request("POST", proxy.chat_url, body=chat_body(tools=TOOLS)).status == 200
    assert provider.requests[0].json["tool_choice"] == "none"


def test_what_other_turns_only_reserve_does_not_turn_tools_off(provider, recorded):
    provider.play(Raw([answer := threading.Event(), b"{}"], headers={}), eager)
    client, budget = openai_client(provider), turnmeter.turn(max_tokens=10_000, per="all", action="answer")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(budget(lambda: ask(client, max_tokens=9800)))
        eventually(lambda: provider.requests)
        with budget:
            reply = ask(client, "meanwhile", tools=TOOLS)
        answer.set()
    assert reply.choices[0].message.tool_calls
