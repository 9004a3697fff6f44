"""The program sends and receives the same with turnmeter on or off, and our own trouble never reaches it."""

import asyncio
import gc
import inspect
import subprocess
import sys
import threading
import tracemalloc

import httpx2
import openai
import pytest
import wrapt
from support.clients import GPT, SENDERS, chat_body, openai_client, user
from support.provider import Fail, Raw, Say, sse

import turnmeter
from turnmeter.recorder.conversations import MAX_STEPS
from turnmeter.wire.openai_chat import ChatReply


async def settle(value):
    return await value if inspect.isawaitable(value) else value


async def observe(provider, kind, way):
    """Everything that the program can see of one call."""
    client = openai_client(provider, kind, max_retries=0)
    completions, fields = client.chat.completions, {"model": GPT, "messages": (each for each in [user("hi")])}
    try:
        if way == "plain":
            result = value = await settle(completions.create(**fields))
        elif way == "raw":
            result = await settle(completions.with_raw_response.create(**fields))
            value = result.content
        elif way == "stream":
            result = await settle(completions.create(**fields, stream=True))
            value = [each async for each in result] if kind is openai.AsyncOpenAI else list(result)
        elif kind is openai.AsyncOpenAI:
            async with completions.with_streaming_response.create(**fields) as result:
                value = await result.read()
        else:
            with completions.with_streaming_response.create(**fields) as result:
                value = result.read()
    except openai.APIError as error:
        result, value = error, str(error)
    await settle(client.close())
    [request] = provider.requests
    return type(result), value, request.body, request.headers


@pytest.mark.parametrize("kind", [openai.OpenAI, openai.AsyncOpenAI])
@pytest.mark.parametrize("way", ["plain", "raw", "stream", "streaming_raw"])
@pytest.mark.parametrize(("reply", "broken"), [(Say("done"), False), (Fail(500), False), (Say("done"), True)])
def test_the_program_sees_the_same_on_and_off(provider, request, monkeypatch, kind, way, reply, broken):
    provider.play(reply)
    off = asyncio.run(observe(provider, kind, way))
    recorded = request.getfixturevalue("recorded")
    if broken:
        recorded.expects_losses = True
        monkeypatch.setattr(ChatReply, "read", lambda *_: 1 / 0)
    provider.play(reply)
    assert asyncio.run(observe(provider, kind, way)) == off
    assert len(recorded()) == 1
    turnmeter.uninstall()
    assert recorded.column("reason", "gap") == (["internal_error"] if broken else [])


def test_a_streamed_request_body_is_not_consumed_and_still_counts(provider, recorded):
    body = chat_body()
    httpx2.post(provider.url + "/v1/chat/completions", content=iter([body[:9], body[9:]]))
    assert provider.requests[0].body == body
    assert [(call["model"], call["usage"]["input_tokens"]) for call in recorded()] == [(GPT, 100)]


def test_uninstalling_puts_everything_back(data_dir):
    def patched():
        return httpx2.HTTPTransport.handle_request, threading.Thread.start, openai.APIConnectionError.__init__

    before = patched()
    turnmeter.install()
    with turnmeter.turn():
        assert not set(patched()) & set(before)
    turnmeter.uninstall()
    assert patched() == before


@pytest.mark.parametrize(
    ("sender", "owner", "name"),
    [
        ("httpx2", httpx2.HTTPTransport, "handle_request"),
        ("httpx2-async", httpx2.AsyncHTTPTransport, "handle_async_request"),
    ],
)
def test_a_method_that_an_instrumentor_has_wrapped_is_still_hooked(provider, request, monkeypatch, sender, owner, name):
    def trace(wrapped, instance, args, kwargs):
        traced.append(type(instance))
        return wrapped(*args, **kwargs)

    traced, wrapper = [], wrapt.FunctionWrapper(vars(owner)[name], trace)
    monkeypatch.setattr(owner, name, wrapper)
    recorded = request.getfixturevalue("recorded")
    SENDERS[sender](provider.url + "/v1/chat/completions", chat_body())
    turnmeter.uninstall()
    assert (recorded.column("model"), traced) == ([GPT], [owner])
    assert vars(owner)[name] is wrapper


@pytest.mark.parametrize("first", ["", "with turnmeter.turn(): pass"])
def test_a_thread_runs_in_its_turn_beside_sentry(first):
    program = f"""
import threading, sentry_sdk, turnmeter
from turnmeter.recorder.context import current_scope
turnmeter.install()
{first}
sentry_sdk.init(dsn="", auto_enabling_integrations=False)
with turnmeter.turn("answer"):
    thread = threading.Thread(target=lambda: print(current_scope().turn.name))
    thread.start()
    thread.join()
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert (result.stdout, result.stderr) == ("answer\n", "")


def held_by_us():
    gc.collect()
    traces = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/turnmeter/*")]).traces
    return sum(trace.size for trace in traces)


def test_memory_and_threads_stay_flat_through_a_long_turn(provider, recorded):
    def send(count):
        for n in range(count):
            with client.stream("POST", url, content=chat_body(f"{n} {'x' * 50_000}", stream=True)) as response:
                if n % 10:
                    response.read()

    def our_threads():
        return [thread for thread in threading.enumerate() if "process_request" not in thread.name]

    provider.play(Raw(sse({"choices": [{"delta": {"content": "a"}}]}, "[DONE]")))
    url, threads = provider.url + "/v1/chat/completions", our_threads()
    with httpx2.Client() as client, turnmeter.turn(max_calls=10**6):
        send(MAX_STEPS)
        tracemalloc.start()
        try:
            send(500)
            provider.requests.clear()
            replaced = held_by_us()  # what took the place of 500 forgotten calls
        finally:
            tracemalloc.stop()
    assert replaced < 500 * 1500
    assert set(our_threads()) <= set(threads)
    assert len(recorded()) == MAX_STEPS + 500


def test_a_long_stream_is_read_in_bounded_memory(provider, recorded):
    event = sse({"choices": [{"delta": {"content": "x" * 1000}}]})[0]
    provider.play(Raw([event * 50] * 200 + sse("[DONE]")))
    with httpx2.stream("POST", provider.url + "/v1/chat/completions", content=chat_body(stream=True)) as response:
        tracemalloc.start()
        try:
            for _ in response.iter_raw():
                pass
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak < 2_000_000
    assert recorded.column("reply_chars") == [10_000_000]
