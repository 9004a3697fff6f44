"""Turns, agents and labels from request headers."""

from pathlib import Path

import httpx2
import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.json import encode
from support import sql, turnmeter
from support.clients import ask, chat_body, openai_client
from support.planted import assert_no_marker, stored_bytes
from support.provider import Fail, Say, events
from support.proxy import Proxy

from turnmeter.proxy.marks import MAX_TURNS, MarkedTurns, read


def test_an_id_makes_one_turn_of_unrelated_calls_and_holds_it_to_its_budget(provider):
    Path("turnmeter.toml").write_text('[[budgets]]\nturn = "answer"\nmax_calls = 2\n')
    with Proxy(provider.url) as proxy:
        marks = {"Turnmeter-Turn": "answer", "Turnmeter-Labels": "tier=gold, city=K%C3%B6ln%2C DE"}
        client = openai_client(proxy, default_headers=marks)
        for text, turn_id, agent in [("a", "one", "planner"), ("b", "two", "planner"), ("c", "one", "writer")]:
            ask(client, text, extra_headers={"turnmeter-turn-id": turn_id, "turnmeter-agent": agent})
        with pytest.raises(openai.BadRequestError, match="turn one answer reached max_calls=2"):
            ask(client, "d", extra_headers={"turnmeter-turn-id": "one"})
    rows = sql("SELECT turn_id, turn_name, agent, labels['city'] FROM calls ORDER BY started_at")
    assert [tuple(row.values()) for row in rows] == [
        ("one", "answer", "planner", "Köln, DE"),
        ("two", "answer", "planner", "Köln, DE"),
        ("one", "answer", "writer", "Köln, DE"),
    ]
    assert "still running" not in turnmeter("report", "stops").stdout


def test_a_name_without_an_id_names_each_inferred_turn(provider):
    provider.play(Fail(429), Fail(429), Say("done"), Fail(429))
    with Proxy(provider.url, "--max-calls", "3") as proxy:
        client = openai_client(proxy, default_headers={"turnmeter-turn": "answer"}, max_retries=9)
        ask(client)
        with pytest.raises(openai.BadRequestError):
            ask(client)
    assert sql("SELECT turn_name, calls, repeats FROM turns") == [{"turn_name": "answer", "calls": 3, "repeats": 2}] * 2


def test_a_resend_on_another_connection_stays_in_its_turn(provider, data_dir):
    provider.play(Fail(500), Say("done"))
    with Proxy(provider.url) as proxy, httpx2.Client() as one, httpx2.Client() as other:
        for client in (one, other, one):
            client.post(proxy.chat_url, content=chat_body())
    calls = events(data_dir, "call")
    assert [call["cause"] for call in calls] == ["first", "resend", "first"]
    assert calls[0]["turn_id"] == calls[1]["turn_id"] != calls[2]["turn_id"]


def test_the_same_request_from_another_machine_is_no_resend(provider, data_dir):
    provider.play(Fail(500), Say("done"))
    with Proxy(provider.url) as proxy:
        for address in ("127.0.0.1", "127.0.0.2", "127.0.0.1"):
            with httpx2.Client(transport=httpx2.HTTPTransport(local_address=address)) as client:
                client.post(proxy.chat_url, content=chat_body())
    assert [call["cause"] for call in events(data_dir, "call")] == ["first", "first", "resend"]


def turn_of(turns, headers):
    with turns.scope_of(read(headers, {})) as scope:
        return scope.turn


def test_only_the_turns_used_most_recently_are_remembered():
    turns = MarkedTurns()
    busy, idle = (turn_of(turns, {"turnmeter-turn-id": name}) for name in ("busy", "idle"))
    for number in range(MAX_TURNS):
        turn_of(turns, {"turnmeter-turn-id": str(number)})
        assert turn_of(turns, {"turnmeter-turn-id": "busy"}) is busy
    assert turn_of(turns, {"turnmeter-turn-id": "idle"}) is not idle


@given(st.binary(), st.integers(1, 500))
def test_any_header_bytes_give_short_names_that_can_be_written(raw, times):
    value = raw.decode(errors="surrogateescape") * times
    labels = ",".join(f"{number}{value[:300]}={value[:300]}" for number in range(times))
    turn = turn_of(MarkedTurns(), {"turnmeter-turn": value, "turnmeter-turn-id": value, "turnmeter-labels": labels})
    assert len(turn.labels) <= 32
    assert all(len(text) <= 200 for text in (turn.id, turn.name or "", *turn.labels, *turn.labels.values()))
    assert encode([turn.id, turn.name, turn.labels])


@pytest.mark.parametrize("value", ["Zoë".encode(), "Zoë".encode("latin-1"), b"Zo%C3%AB", b"Zo%EB"])
def test_a_name_is_the_same_however_the_client_encodes_it(value, provider, data_dir):
    marks = (b"turnmeter-agent", b"turnmeter-turn-id")
    with Proxy(provider.url) as proxy:
        httpx2.post(proxy.chat_url, content=chat_body(), headers=dict.fromkeys(marks, value))
    assert [(call["agent"], call["turn_id"]) for call in events(data_dir, "call")] == [("Zoë", "Zoë")]


def test_codex_names_its_turns_sessions_and_agents_in_a_header(provider, data_dir):
    sent = [
        ("t1", "/root", "turn"),
        ("t1", "/root/explorer", "turn"),
        ("t1", "/root", "compaction"),
        ("t1", "/root", "turn"),
        ("t2", "/root/PLANTED a whole sentence, this", "turn"),
    ]
    with Proxy(provider.url, "--max-calls", "3") as proxy:
        statuses = []
        for number, (turn, agent, kind) in enumerate(sent):
            marks = {
                "root_turn_id": f"PLANTED{turn}",
                "session_id": "PLANTED",
                "agent_name": agent,
                "request_kind": kind,
                "cwd": "PLANTED",
            }
            headers = {"x-codex-turn-metadata": encode(marks)}
            statuses.append(httpx2.post(proxy.chat_url, content=chat_body(str(number)), headers=headers).status_code)
        assert httpx2.post(proxy.chat_url, content=chat_body(), headers={"x-codex-turn-metadata": "{"}).is_success
    calls = events(data_dir, "call")[:4]
    assert statuses == [200, 200, 200, 400, 200]
    assert [(call["agent"], "summariser" in call) for call in calls[:3]] == [
        ("codex", False),
        ("explorer", False),
        ("codex", True),
    ]
    assert [len({call[key] for call in calls}) for key in ("turn_id", "session_id")] == [2, 1]
    assert_no_marker(stored_bytes(data_dir))


@pytest.mark.parametrize(
    ("user_agent", "layer"),
    [
        ("codex_exec/0.177.4", "codex"),
        ("GeminiCLI-tui/0.72.0", "gemini-cli"),
        ("ai/6.0.357 ai-sdk/provider-utils/4.0.66", "ai-sdk"),
    ],
)
def test_a_clients_retry_is_named_after_it(provider, data_dir, user_agent, layer):
    provider.play(Fail(500))
    with Proxy(provider.url) as proxy:
        for _ in range(2):
            httpx2.post(proxy.chat_url, content=chat_body(), headers={"user-agent": user_agent})
    assert [call.get("layer") for call in events(data_dir, "call")] == [None, layer]


@pytest.mark.parametrize(
    ("user_agent", "field"), [("codex_exec/0.177.4", "a_newer_field"), ("some-gateway/1", "client_metadata")]
)
def test_codexs_first_call_counts_though_it_fails(provider, data_dir, user_agent, field):
    provider.play(Fail(500))
    body = {"model": "gpt-5", "input": [{"role": "user", "content": "hello"}], field: {}}
    with Proxy(provider.url) as proxy:
        url = proxy.chat_url.replace("chat/completions", "responses")
        httpx2.post(url, json=body, headers={"user-agent": user_agent})
    assert [(call["api"], call["status"]) for call in events(data_dir, "call")] == [("openai-responses", 500)]
