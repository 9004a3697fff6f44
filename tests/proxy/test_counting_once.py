"""A hooked client that goes through the proxy."""

import httpx2
import openai
import pytest
from support import sql
from support.clients import ask, chat_body, openai_client, user
from support.events import call, event, values, write
from support.provider import Call, Fail, Raw, Say
from support.proxy import Proxy, dead_port, eventually

import turnmeter
from turnmeter.events.turns import Breach
from turnmeter.store import Store


def counted():
    return [
        tuple(row.values()) for row in sql("SELECT source, turn_name, cause, status FROM calls ORDER BY started_at")
    ]


def test_the_hooks_record_stands_and_other_clients_calls_stay(provider, recorded):
    provider.play(Fail(429), Say("done"))
    with Proxy(provider.url) as inner, Proxy(inner.url) as proxy:
        with turnmeter.turn("answer"):
            ask(openai_client(proxy))
        turnmeter.uninstall()
        ask(openai_client(proxy), "from another program")
    assert len(recorded()) == 8
    assert counted() == [
        ("hooks", "answer", "first", 429),
        ("hooks", "answer", "transport_retry", 200),
        ("proxy", None, "first", 200),
    ]
    assert sql("SELECT calls FROM turns ORDER BY started_at") == [{"calls": 2}, {"calls": 1}]


def test_a_refusal_is_no_call(provider, recorded):
    provider.play(Fail(429))
    with Proxy(provider.url, "--max-calls", "1") as proxy, pytest.raises(openai.BadRequestError):
        ask(openai_client(proxy))
    assert counted() == [("hooks", None, "first", 429)]


def test_a_dead_upstream_is_one_call(recorded):
    held, url = dead_port()
    with held, Proxy(url) as proxy:
        httpx2.post(proxy.chat_url, content=chat_body())
    assert counted() == [("hooks", None, "first", 502)]


def test_a_call_that_timed_out_before_its_headers_is_one_call(provider, recorded):
    provider.play(Raw([b"{}"], delay=30))
    with Proxy(provider.url) as proxy:
        with pytest.raises(httpx2.ReadTimeout):
            httpx2.post(proxy.chat_url, content=chat_body(), timeout=1)
        eventually(lambda: len(recorded()) == 2)
    assert counted() == [("hooks", None, "first", None)]


def test_a_call_abandoned_at_another_time_or_size_is_not_taken_for_the_same():
    unanswered = {"status": None, "outcome": "cancelled", "new_input_chars": 5}
    proxied = unanswered | {"source": "proxy", "turn_id": "p"}
    write(call(0, **unanswered), call(9, **proxied), call(0.1, **proxied | {"new_input_chars": 6}))
    assert values("SELECT count(*) FROM calls") == [(3,)]


def test_a_breach_that_both_saw_counts_once():
    proxied = call(0, source="proxy", turn_id="p")
    ours, theirs, tighter = (
        event(Breach, turn_id=turn_id, limit="calls", allowed=allowed, stopped=False)
        for turn_id, allowed in [("t1", 2), ("p", 2), ("p", 1)]
    )
    write(call(0, proxy_event_id=proxied.event_id), proxied, ours, theirs, tighter)
    assert values("SELECT source FROM calls") == [("hooks",)]
    assert set(values("SELECT event_id FROM breach_events")) == {(ours.event_id,), (tighter.event_id,)}


def test_findings_count_a_looping_turn_once(provider, recorded):
    provider.play(Call("poll", {}))
    with Proxy(provider.url) as proxy:
        client, messages = openai_client(proxy), [user("hi")]
        for _ in range(5):
            reply = ask(client, messages=messages).choices[0].message
            messages += [reply, {"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": "pending"}]
    with Store.open() as store:
        assert len(store.query("SELECT * FROM selected_turns WHERE loop_times > 0")) == 1
        assert len(store.query("SELECT DISTINCT turn_id FROM turns")) == 1
