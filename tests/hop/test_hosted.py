"""A provider calls the tool, and the server is in another language."""

import asyncio
import json
import re
import sys
import threading
import time
from pathlib import Path

import anthropic
import httpx2
import openai
import pytest
from support import ROOT
from support import turnmeter as command
from support.events import query
from support.hops import OWN, connected, need_php, php_server, report_rows
from support.planted import assert_no_marker, reading_outputs, stored_bytes, text
from support.provider import Raw, sse

import turnmeter

ARGUMENTS = json.dumps({"query": text("arguments")})


class Anthropic:
    usage = {"input_tokens": 9, "output_tokens": 9}  # noqa: RUF012
    opening = sse({"type": "message_start", "message": {"model": "m", "content": [], "usage": usage}})
    closing = sse({"type": "message_delta", "delta": {"stop_reason": "end_turn"}}, {"type": "message_stop"})

    def named(self, id):
        use = {"type": "mcp_tool_use", "id": id, "name": "search_orders", "server_name": "shop", "input": {}}
        return sse({"type": "content_block_start", "index": 0, "content_block": use})

    def written(self, id):
        delta = {"type": "input_json_delta", "partial_json": ARGUMENTS}
        return sse({"type": "content_block_delta", "index": 0, "delta": delta}, {"type": "content_block_stop"})

    def answered(self, id, failed=False):
        result = {"type": "mcp_tool_result", "tool_use_id": id, "is_error": failed, "content": text("result")}
        return sse({"type": "content_block_start", "content_block": result}, {"type": "content_block_stop"})

    def ask(self, url):
        server = {"type": "url", "name": "shop", "url": "https://PLANTED.example", "authorization_token": OWN}
        messages = [{"role": "user", "content": text("prompt")}]
        create = anthropic.Anthropic(base_url=url, api_key="key").beta.messages.create
        return create(model="m", max_tokens=9, messages=messages, mcp_servers=[server], stream=True)


class OpenAI:
    opening = sse({"type": "response.created", "response": {"model": "m", "status": "in_progress"}})
    closing = sse({"type": "response.completed", "response": {"model": "m", "status": "completed"}})

    def named(self, id):
        item = {"type": "mcp_call", "id": id, "name": "search_orders", "server_label": "shop", "arguments": ""}
        added = {"type": "response.output_item.added", "item": item}
        return sse(added, {"type": "response.mcp_call.in_progress", "item_id": id})

    def written(self, id):
        delta = {"type": "response.mcp_call_arguments.delta", "item_id": id, "delta": ARGUMENTS}
        return sse(delta, {"type": "response.mcp_call_arguments.done", "item_id": id, "arguments": ARGUMENTS})

    def answered(self, id, failed=False):
        item = {"type": "mcp_call", "id": id, "output": text("result"), "error": text("error") if failed else None}
        ended = {"type": f"response.mcp_call.{'failed' if failed else 'completed'}", "item_id": id}
        return sse(ended, {"type": "response.output_item.done", "item": item})

    def ask(self, url):
        tool = {"type": "mcp", "server_label": "shop", "server_url": "https://PLANTED.example", "authorization": OWN}
        create = openai.OpenAI(base_url=url + "/v1", api_key="key").responses.create
        return create(model="m", input=text("prompt"), tools=[tool], stream=True)


@pytest.mark.parametrize(("api", "skew_s"), [(Anthropic(), 3600), (OpenAI(), 0)], ids=["anthropic", "openai"])
def test_the_hop_comes_from_the_stream_and_the_php_log(api, skew_s, provider, recorded, data_dir):
    def call_php(token):
        call = {"id": 1, "method": "tools/call", "params": {"name": "search_orders", "arguments": ARGUMENTS}}
        return http.post(f"http://127.0.0.1:{port}/", json=call, headers={"authorization": f"Bearer {token}"})

    def stream():
        yield from [*api.opening, *api.named("a"), 0.1]
        written_at.append(time.monotonic())
        yield from [*api.written("a"), caught_up, 0.05]
        call_php(OWN)
        yield from [*api.answered("a"), *api.closing]

    written_at, waits_ms = [], []
    with php_server() as port, httpx2.Client() as http:
        provider.play(lambda request: Raw(stream()))
        for _ in range(5):
            caught_up = threading.Event()  # a reader that lags would start its clock late
            with turnmeter.turn("answer"):
                for event in api.ask(provider.url):
                    if event.type in ("content_block_stop", "response.mcp_call_arguments.done"):
                        caught_up.set()
            waits_ms.append((time.monotonic() - written_at[-1]) * 1000)
        assert "server-timing" not in call_php("guess").headers
    assert [row["hop_ms"] for row in report_rows()] == [None]

    log = Path("server.log").read_text()
    Path("server.log").write_text(re.sub(r'(?<="started_at":)\d+', lambda at: str(int(at[0]) + skew_s), log))
    command("import", "server.log")
    own, others = report_rows()
    assert (own["traffic"], own["by_match"], others["traffic"], others["samples"]) == ("own", 5, "third_party", 1)
    assert own["framework_ms"] >= 79
    assert own["handler_ms"] >= 2
    for row, wait_ms in zip(query("FROM hops WHERE traffic = 'own' ORDER BY started_s"), waits_ms, strict=True):
        assert 49 <= row["hop_ms"] <= wait_ms - 81
    assert re.search(r"search_orders ran \d+ ms \(called by 127.0.0.1, hop \d+ ms\)", command("show").stdout)
    assert_no_marker(log + stored_bytes(data_dir) + reading_outputs())


@pytest.mark.parametrize("api", [Anthropic(), OpenAI()], ids=["anthropic", "openai"])
def test_waits_that_say_nothing_of_one_call_are_marked(api, provider, recorded):
    def asked(id):
        return [*api.named(id), *api.written(id)]

    buffered = b"".join([*asked("a"), *api.answered("a")])
    before, caught_up = [*api.opening, buffered, *asked("b"), *asked("c")], threading.Event()
    after = [*api.answered("c", failed=True), *api.answered("b"), *api.answered("unasked"), *asked("d"), *api.closing]
    provider.play(Raw([*before, caught_up, *after]))
    for number, _ in enumerate(api.ask(provider.url), 1):
        if number == b"".join(before).count(b"data: "):
            caught_up.set()
    trips = recorded("round_trip")
    assert [("client_ms" in trip, trip.get("overlapped"), trip.get("error_type")) for trip in trips] == [
        (False, None, None),
        (True, True, None),
        (True, True, "tool_error"),
    ]
    assert {(trip["argument_chars"], trip["turn_id"]) for trip in trips} == {(len(ARGUMENTS), recorded()[0]["turn_id"])}
    assert "tool_calls" not in recorded()[0]


def test_server_timing_gives_the_hop_and_the_log_counts_no_call_twice(recorded):
    async def run():
        async with connected(port) as client:
            for _ in range(4):
                await client.call_tool("ping")

    with php_server() as port:
        asyncio.run(run())
    [told] = report_rows()
    command("import", "server.log")
    [logged] = report_rows()
    assert (told["by_reply"], logged["by_id"], logged["samples"]) == (3, 3, 3)
    assert told["hop_ms"] == logged["hop_ms"] > 0
    assert told["framework_ms"] >= 79


def test_the_example_runs():
    need_php()
    command("run", "-q", "--", sys.executable, ROOT / "examples/hop/agent.py")
    command("import", "server.log")
    assert "8 matched by tool and time" in command("report", "hop").stdout
