"""Only model calls are counted, held in memory or refused."""

import contextlib
import json
import tracemalloc
import urllib.request

import httpx2
import pytest
from support.clients import SENDERS, ask, openai_client
from support.planted import MARKER, assert_no_marker, stored_bytes, text
from support.provider import Raw
from support.replies import EXCHANGES, SAID, chat, message, plain

import turnmeter

CONVERSATION = {"model": "gpt-4o", "max_tokens": 9, "messages": SAID}
LOOK_ALIKES = [
    ("/rest/v1/messages", CONVERSATION),
    ("/rest/v1/messages", [CONVERSATION]),
    ("/api/v1/messages", CONVERSATION | {"owner": 7}),
    ("/v1/messages", {"model": "gpt-4o", "messages": SAID}),
    ("/v1/messages", CONVERSATION | {"messages": [*SAID, {"role": "assistant", "content": text("answer")}]}),
    ("/db/responses", {"model": "gpt-4o", "input": "hi"}),
    ("/rest/v1/embeddings", {"model": "m", "input": "hi", "embedding": [0.1]}),
    ("/v1/embeddings", {"content": "a chunk"}),
    ("/api/chat", CONVERSATION),
    ("/v1/chat", {"model": "m", "message": "hi"}),
    ("/crm/v2/interactions", {"agent": text("agent"), "input": "a call"}),
    ("/forms/v1/responses", {"model": text("model"), "input": "hi"}),
    (f"/admin/model/{MARKER}/invoke", {"prompt": "archive"}),
    (f"/admin/model/{MARKER}/converse", {}),
    (f"/deployments/{MARKER}/completions", {"prompt": "done", "by": "ada"}),
    ("/shop/images/edits", {"model": text("camera"), "crop": 2}),
    ("/v1/batches", {"orders": [1, 2]}),
    ("/v1/videos", {"title": "A trip"}),
]
ANSWERS = {
    "created": lambda request: plain({"id": 1}, 201),
    "echoed": lambda request: plain(json.loads(request.body)),
    "refused": lambda request: plain({"message": "no"}, 400),
}


@pytest.mark.parametrize("answer", ANSWERS.values(), ids=ANSWERS)
@pytest.mark.parametrize("library", ["httpx2", "aiohttp", "requests"])
def test_a_look_alike_is_neither_refused_nor_stored(provider, recorded, data_dir, library, answer):
    provider.play(answer)
    with turnmeter.turn("spent", max_calls=0):
        for path, body in LOOK_ALIKES:
            SENDERS[library](provider.url + path, json.dumps(body).encode())
    assert len(provider.requests) == len(LOOK_ALIKES)
    assert [event["type"] for event in recorded(None)] == ["turn"]
    assert_no_marker(stored_bytes(data_dir))


def test_a_service_that_mimics_a_call_is_known_by_its_first_reply(provider, recorded):
    provider.play(plain({"id": 1}, 201), plain(chat()), plain({"id": 2}, 201))
    with turnmeter.turn("answer", max_calls=1):
        httpx2.post(provider.url + "/v1/messages", json=CONVERSATION)
        ask(openai_client(provider))
        httpx2.post(provider.url + "/v1/messages", json=CONVERSATION)
    assert recorded.column("api") == ["openai-chat"]


@pytest.mark.parametrize("extra", [{}, {"tenant": "acme"}], ids=["usual fields", "a field of its own"])
@pytest.mark.parametrize("exchange", EXCHANGES.values(), ids=EXCHANGES)
def test_a_budget_holds_at_an_unknown_gateway(provider, recorded, exchange, extra):
    provider.play(exchange.raw())
    url = provider.url + "/llm" + exchange.path.replace("/v1/", "/")
    with pytest.raises(turnmeter.BudgetExceeded), turnmeter.turn("loop", max_calls=2), httpx2.Client() as client:
        [client.post(url, json=exchange.request | extra) for _ in range(5)]
    assert [(call["turn_name"], call["usage"]["input_tokens"]) for call in recorded()] == [("loop", 1000)] * 2
    assert len(provider.requests) == 2


@pytest.mark.parametrize("path", ["/v1/messages", "/claude/messages"])
def test_a_budget_holds_at_a_gateway_that_only_fails(provider, recorded, path):
    provider.play(plain({"type": "error", "error": {"type": "overloaded_error"}}, 529))
    with pytest.raises(turnmeter.BudgetExceeded), turnmeter.turn("loop", max_calls=2):
        [httpx2.post(provider.url + path, json=CONVERSATION) for _ in range(5)]
    assert recorded.column("error_type") == ["overloaded_error"] * 2


def test_failures_before_a_gateways_first_answer_are_counted_once_it_answers(provider, recorded, data_dir):
    provider.play(Raw([b"<h1>Bad gateway</h1>"], 502), plain({"message": "no"}, 429), plain({}, 404), plain(message()))
    body = CONVERSATION | {"system": text("system")}
    with turnmeter.turn("answer"):
        for path in ("/llm/messages", "/llm/messages", "/db/messages", "/llm/messages"):
            httpx2.post(provider.url + path, json=body)
    calls = [(call["status"], call["cause"], call["turn_name"]) for call in recorded()]
    assert calls == [(502, "first", "answer"), (429, "resend", "answer"), (200, "resend", "answer")]
    assert_no_marker(stored_bytes(data_dir))


@pytest.mark.parametrize(("path", "headers"), [("/gw/v1/messages", {}), ("/x/messages", {"anthropic-version": "1"})])
def test_an_evident_call_is_refused_though_its_gateway_has_never_answered(provider, recorded, path, headers):
    provider.play(plain(message()))
    with pytest.raises(turnmeter.BudgetExceeded), turnmeter.turn("spent", max_calls=0):
        httpx2.post(provider.url + path, json=CONVERSATION, headers=headers)
    assert provider.requests == []


@pytest.mark.parametrize(("method", "path"), [("POST", "/export/embed"), ("GET", "/v1/files/7/content")])
def test_a_download_is_not_held(provider, recorded, caplog, method, path):
    provider.play(Raw([b"{", *[b"x" * 2**20] * 40]))
    with httpx2.Client() as client, contextlib.ExitStack() as stack:
        tracemalloc.start()
        stack.callback(tracemalloc.stop)
        with client.stream(method, provider.url + path, json={"content": "report"}) as download:
            assert sum(map(len, download.iter_raw())) > 40 * 2**20
        assert tracemalloc.get_traced_memory()[1] < 15 * 2**20
    assert (recorded(None), caplog.messages) == ([], [])


def test_a_call_through_urllib_is_noticed_and_a_look_alike_is_not(provider, recorded):
    provider.play(plain(chat()))
    for path in ("/rest/v1/messages", "/v1/chat/completions"):
        urllib.request.urlopen(provider.url + path, json.dumps(CONVERSATION).encode()).close()
    assert [(event["type"], event["reason"]) for event in recorded(None)] == [("gap", "urllib")]
