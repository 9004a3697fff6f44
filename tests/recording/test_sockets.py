"""Calls that are not HTTP requests: recorded per response, or else a notice, but never a clean zero."""

import asyncio
import contextlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import grpc
import openai
import pytest
from support import scenarios
from support import turnmeter as command
from support.clients import CLAUDE, GPT, user
from support.provider import Call, Say, responses_events
from websockets.sync.client import connect
from websockets.sync.server import serve

import turnmeter

AUDIO_USAGE = {"input_tokens": 50, "output_tokens": 20, "input_token_details": {"audio_tokens": 30, "cached_tokens": 8}}


def realtime_events(n):
    response = {"id": f"resp_{n}", "status": "in_progress"}
    output = [{"type": "function_call", "name": "weather", "call_id": "c", "arguments": "{}"}] if n == 1 else []
    return [
        {"type": "response.created", "response": response},
        {"type": "error", "error": {"code": "about_another_event"}},
        {"type": "response.output_audio.delta", "response_id": response["id"], "delta": "AAAA"},
        {
            "type": "response.done",
            "response": {**response, "status": "completed", "output": output, "usage": AUDIO_USAGE},
        },
    ]


@pytest.fixture
def server():
    def answer(socket):
        for message in map(json.loads, socket):
            if message["type"] in ("response.create", "input_audio_buffer.commit"):
                running.asked += 1
                reply = Call("weather", {}) if running.asked == 1 else Say("done")
                if "/realtime" in socket.request.path:
                    events = realtime_events(running.asked)
                else:
                    events = responses_events(scenarios.openai_responses(reply, running.asked, message))
                for event in events[: 1 if message.get("input") == "hang" else None]:
                    socket.send(json.dumps(event))

    with serve(answer, "127.0.0.1", 0) as running:
        running.asked, running.url = 0, f"ws://127.0.0.1:{running.socket.getsockname()[1]}/v1"
        threading.Thread(target=running.serve_forever, daemon=True).start()
        yield running


def respond(connection, **fields):
    connection.send({"type": "response.create", "model": GPT, **fields})
    return next(event for event in connection if event.type == "response.completed").response


def test_two_responses_on_one_socket_are_two_calls_of_one_turn(server, recorded):
    with openai.OpenAI(api_key="k", websocket_base_url=server.url).responses.connect() as connection:
        first = respond(connection, input="hello")
        result = {"type": "function_call_output", "call_id": "call_1", "output": "sunny"}
        respond(connection, input=[result], previous_response_id=first.id)
    assert recorded.turns() == [["first", "tool_result"]]
    assert [(call["usage"]["input_tokens"], call["stream"]) for call in recorded()] == [(100, True)] * 2
    assert recorded.column("tool_calls") == [["weather"], None]


@pytest.mark.parametrize("per", ["turn", "all"])
def test_a_budget_refuses_a_response_and_leaves_the_socket_usable(server, recorded, per):
    with openai.OpenAI(api_key="k", websocket_base_url=server.url).responses.connect() as connection:
        with pytest.raises(turnmeter.BudgetExceeded), turnmeter.turn(max_calls=1, per=per):
            respond(connection, input="one"), respond(connection, input="two")
        respond(connection, input="three")
    assert server.asked == 2


def test_closing_the_socket_cancels_its_response(server, recorded):
    with connect(server.url + "/responses") as socket:
        socket.send(json.dumps({"type": "response.create", "model": GPT, "input": "hang"}))
        socket.recv()
    assert recorded.column("outcome") == ["cancelled"]


def test_realtime_responses_are_recorded_whoever_begins_them(server, recorded):
    async def until_done(connection):
        while (await connection.recv()).type != "response.done":
            pass

    async def main():
        client = openai.AsyncOpenAI(api_key="k", websocket_base_url=server.url)
        async with client.realtime.connect(model="gpt-realtime") as connection:
            await connection.session.update(session={"instructions": "be brief", "tools": [{"name": "weather"}]})
            await connection.input_audio_buffer.commit()
            await until_done(connection)
            await connection.conversation.item.create(
                item={"type": "function_call_output", "call_id": "c", "output": "sunny"}
            )
            await connection.response.create()
            await until_done(connection)

    asyncio.run(main())
    assert recorded.turns() == [["first", "tool_result"]]
    for call in recorded():
        assert (call["api"], call["model"], call["tool_count"], call["system_chars"]) == (
            "openai-realtime",
            "gpt-realtime",
            1,
            8,
        )
        assert call["usage"] == {
            "input_tokens": 50,
            "output_tokens": 20,
            "cache_read_tokens": 8,
            "input_audio_tokens": 30,
        }
        assert "outcome" not in call


def test_an_aiohttp_socket_is_recorded(server, recorded):
    async def main():
        async with aiohttp.ClientSession() as session, session.ws_connect(server.url + "/responses") as socket:
            await socket.send_json({"type": "response.create", "model": GPT, "input": "hello"})
            async for message in socket:
                if message.json()["type"] == "response.completed":
                    break

    asyncio.run(main())
    assert [call["usage"]["output_tokens"] for call in recorded()] == [10]


def test_another_models_socket_gets_a_notice_and_other_sockets_get_none(server, recorded):
    for path in ("/chat", "/ws/google.ai.generativelanguage.v1beta.GenerativeService.BidiGenerateContent"):
        with connect(server.url + path) as socket:
            socket.send('{"type": "setup"}')
    assert recorded.column("reason", "gap") == ["websocket"]
    assert "not observed" in command("report").stdout


def test_litellms_rust_route_gets_a_notice(provider, recorded):
    import litellm

    fields = {"max_tokens": 9, "messages": [user("hi")], "api_base": provider.url, "api_key": "k"}
    asyncio.run(litellm.anthropic.messages.acreate(model=f"anthropic/{CLAUDE}", **fields))
    assert len(provider.requests) == 1
    assert recorded.column("reason", "gap") == ["litellm_rust"]


def test_a_model_call_over_grpc_gets_a_notice(recorded):
    server = grpc.server(ThreadPoolExecutor(1))
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    with grpc.insecure_channel(f"127.0.0.1:{port}") as channel:
        for method in ("/shop.Orders/List", "/google.cloud.aiplatform.v1.PredictionService/GenerateContent"):
            with contextlib.suppress(grpc.RpcError):
                channel.unary_unary(method)(b"")
    server.stop(0)
    assert recorded.column("reason", "gap") == ["grpc"]
