"""Each HTTP library: every attempt once, whatever becomes of it."""

import asyncio
import gc
import gzip
import json
import socket
import zlib

import aiohttp
import anthropic
import brotli
import httpx
import httpx2
import openai
import pytest
import requests
import urllib3
import zstandard
from support.clients import CLAUDE, SENDERS, anthropic_client, ask, chat_body, openai_client, user
from support.provider import HOLD, Fail, Raw, Say, sse

import turnmeter

each_library = pytest.mark.parametrize("send", SENDERS.values(), ids=SENDERS)
USAGE = {"prompt_tokens": 10, "completion_tokens": 5}


def delta(finish_reason=None, **fields):
    return {"model": "m", "choices": [{"index": 0, "delta": fields, "finish_reason": finish_reason}]}


STREAM = sse(
    delta(role="assistant"), delta(content="señal ✓"), delta("stop"), {"choices": [], "usage": USAGE}, "[DONE]"
)
CLAUDE_START = sse(
    {
        "type": "message_start",
        "message": {"model": CLAUDE, "content": [], "usage": {"input_tokens": 25, "output_tokens": 1}},
    },
    *[{"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "word "}}] * 2,
)


def chat_url(provider):
    return provider.url + "/v1/chat/completions"


@each_library
def test_a_call_is_recorded_once_however_often_we_install(provider, recorded, send):
    turnmeter.install()
    assert send(chat_url(provider), chat_body())[0] == 200
    [call] = recorded()
    assert call["usage"] == {"input_tokens": 100, "output_tokens": 10}
    assert (call["status"], call["host"], call["cause"], call["inferred"]) == (200, "127.0.0.1", "first", True)
    assert "first_token_ms" not in call


@each_library
def test_a_refused_connection_is_a_failed_call(recorded, send):
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        with pytest.raises(Exception, match=r"(?i)connect"):
            send(f"http://127.0.0.1:{unlistening.getsockname()[1]}/v1/chat/completions", chat_body())
    [call] = recorded()
    assert call["outcome"] == "error"
    assert "Connect" in call["error_type"]


@each_library
@pytest.mark.parametrize("reply", [Raw([b"{}"], delay=2), Raw([STREAM[0], HOLD])], ids=["headers", "body"])
def test_a_timeout_is_a_failed_call(provider, recorded, send, reply):
    provider.play(reply)
    with pytest.raises((TimeoutError, OSError, httpx.HTTPError, httpx2.HTTPError, urllib3.exceptions.HTTPError)):
        send(chat_url(provider), chat_body(), 0.3)
    [call] = recorded()
    assert call["outcome"] == "error"
    assert "Timeout" in call["error_type"]


@each_library
@pytest.mark.parametrize(
    ("encoding", "compress"),
    [("identity", bytes), ("gzip", gzip.compress), ("deflate", zlib.compress), ("br", brotli.compress)],
)
def test_a_stream_reads_the_same_compressed_and_a_byte_at_a_time(provider, recorded, send, encoding, compress):
    plain = b"".join(STREAM)
    provider.play(Raw([bytes([byte]) for byte in compress(plain)], headers={"content-encoding": encoding}))
    assert send(chat_url(provider), chat_body(stream=True)) == (200, plain)
    [call] = recorded()
    assert (call["usage"], call["reply_chars"]) == ({"input_tokens": 10, "output_tokens": 5}, 7)
    assert (call["stop_reason"], call.get("outcome", "ok")) == ("stop", "ok")


@pytest.mark.parametrize(
    ("encoding", "compress"),
    [("zstd", zstandard.compress), ("gzip", gzip.compress), ("deflate", lambda data: zlib.compress(data, wbits=-15))],
)
def test_rarer_compression_is_read(provider, recorded, encoding, compress):
    pieces = [b"".join(STREAM)] if encoding == "deflate" else STREAM  # a frame or member for each event
    provider.play(Raw([compress(piece) for piece in pieces], headers={"content-encoding": encoding}))
    with httpx2.stream("POST", chat_url(provider), content=chat_body(stream=True)) as response:
        list(response.iter_raw())
    assert recorded.column("usage") == [{"input_tokens": 10, "output_tokens": 5}]


@each_library
@pytest.mark.parametrize("dropped", [True, False], ids=["connection-dropped", "ended-early"])
def test_a_cut_stream_is_an_error_with_no_output_count(provider, recorded, send, dropped):
    provider.play(Raw(CLAUDE_START, cut=dropped))
    try:
        send(provider.url + "/v1/messages", chat_body(stream=True))
    except Exception:
        assert dropped
    [call] = recorded()
    assert (call["outcome"], call["usage"]) == ("error", {"input_tokens": 25})
    assert (call["error_type"] == "stream_cut") != dropped


@each_library
def test_other_traffic_is_left_out(provider, recorded, send):
    provider.play(Raw([b'{"input_tokens": 5}']))
    send(provider.url + "/v1/messages/count_tokens", chat_body())
    send(provider.url + "/channels/7/messages", b'{"content": "hello"}')
    send(provider.url + "/api/chat", b'{"messages": ["hello"]}')
    send(provider.url + "/surveys/responses", b"rating=5")
    assert recorded() == []


def test_a_redirect_is_not_a_call(provider, recorded):
    provider.play(Raw([], 307, {"location": chat_url(provider)}), Say("done"))
    with turnmeter.turn(max_calls=1):
        ask(openai_client(provider))
    assert recorded.column("status") == [200]


def test_each_retry_inside_a_requests_adapter_is_a_call(provider, recorded):
    provider.play(Fail(503), Fail(503), Say("done"))
    with requests.Session() as session:
        retries = urllib3.Retry(3, status_forcelist=[503], allowed_methods=None)
        session.mount("http://", requests.adapters.HTTPAdapter(max_retries=retries))
        session.post(chat_url(provider), data=chat_body())
    assert recorded.column("status") == [503, 503, 200]
    assert recorded.turns() == [["first", "resend", "resend"]]


def test_a_body_that_urllib3_preloads_is_read(provider, recorded):
    urllib3.request("POST", chat_url(provider), body=chat_body())
    assert recorded.column("usage") == [{"input_tokens": 100, "output_tokens": 10}]


def test_the_sdks_other_transports_give_one_record_each(provider, recorded):
    async def through_aiohttp():
        async with openai_client(provider, openai.AsyncOpenAI, http_client=openai.DefaultAioHttpClient()) as client:
            await ask(client)

    asyncio.run(through_aiohttp())
    ask(openai_client(provider, http_client=httpx.Client()))
    assert recorded.column("usage") == [{"input_tokens": 100, "output_tokens": 10}] * 2


def test_aiohttp_json_bodies_and_raise_for_status(provider, recorded):
    async def main():
        async with aiohttp.ClientSession(provider.url, raise_for_status=True) as session:
            await session.post("/v1/chat/completions", json=json.loads(chat_body()))

    provider.play(Fail(429))
    with pytest.raises(aiohttp.ClientResponseError):
        asyncio.run(main())
    assert [(call["status"], call["model"]) for call in recorded()] == [(429, "gpt-4o-mini")]


def test_a_stream_reaches_the_program_as_it_arrives(provider, recorded):
    provider.play(Raw([*STREAM[:2], HOLD]))
    with ask(openai_client(provider), stream=True) as stream:
        assert [next(stream).choices[0].delta.content for _ in range(2)] == [None, "señal ✓"]


def claude_stream(client):
    return client.messages.create(model=CLAUDE, max_tokens=9, messages=[user("hi")], stream=True)


def assert_cancelled(recorded):
    [call] = recorded()
    assert (call["outcome"], call["usage"]) == ("cancelled", {"input_tokens": 25})


@pytest.mark.parametrize("how", ["with", "close", "drop"])
def test_an_abandoned_stream_is_one_cancelled_call(provider, recorded, how):
    provider.play(Raw([*CLAUDE_START, HOLD]), Say("done"))
    one_connection = httpx2.Client(limits=httpx2.Limits(max_connections=1), timeout=5)
    client = anthropic_client(provider, http_client=one_connection, max_retries=0)
    stream = claude_stream(client)
    next(stream)
    if how == "with":
        with stream:
            pass
    elif how == "close":
        stream.close()
    del stream
    gc.collect()
    assert_cancelled(recorded)
    assert list(claude_stream(client))  # so the connection was released


@pytest.mark.parametrize("transport", [anthropic.DefaultAsyncHttpxClient, anthropic.DefaultAioHttpClient])
def test_a_cancelled_task_is_one_cancelled_call(provider, recorded, transport):
    async def read(client, started):
        async for _ in await claude_stream(client):
            started.set()

    async def main():
        async with anthropic_client(provider, anthropic.AsyncAnthropic, http_client=transport()) as client:
            task = asyncio.create_task(read(client, started := asyncio.Event()))
            await started.wait()
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)
            assert task.cancelled()

    provider.play(Raw([*CLAUDE_START, HOLD]))
    asyncio.run(main())
    assert_cancelled(recorded)


def test_a_requests_stream_that_is_closed_is_cancelled(provider, recorded):
    provider.play(Raw([*CLAUDE_START, HOLD]))
    with requests.post(provider.url + "/v1/messages", data=chat_body(stream=True), stream=True) as response:
        next(response.iter_content(None))
    assert_cancelled(recorded)


def test_closing_after_the_last_event_is_a_success(provider, recorded):
    provider.play(Raw([*STREAM, HOLD]))
    with httpx2.stream("POST", chat_url(provider), content=chat_body(stream=True)) as response:
        assert "data: [DONE]" in response.iter_lines()
    assert recorded.column("outcome") == [None]  # the default, which is ok


@pytest.mark.parametrize("output", [{"content": "a"}, {"tool_calls": [{"index": 0, "function": {"name": "f"}}]}])
def test_the_first_token_is_the_first_real_output(provider, recorded, output):
    provider.play(Raw([*sse(delta(role="assistant", content="")), 0.3, *sse(delta(**output), "[DONE]")], delay=0.05))
    list(ask(openai_client(provider), stream=True))
    [call] = recorded()
    assert 50 <= call["first_byte_ms"] < call["first_token_ms"] <= call["duration_ms"]
    assert call["first_token_ms"] >= 350
