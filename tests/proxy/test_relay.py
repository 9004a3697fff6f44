"""What goes in comes out, and what cannot be sent gets a clear error."""

import gzip
import http.client
import json
import os
import socket
import threading
from contextlib import contextmanager

import anthropic
import httpx2
import openai
import pytest
from support import traffic, turnmeter
from support.clients import CLAUDE, anthropic_client, ask, chat_body, openai_client, user
from support.planted import MARKER, assert_no_marker, reading_outputs, stored_bytes
from support.provider import HOLD, Raw, Say, events, sse
from support.proxy import Proxy, dead_port, eventually

from turnmeter.proxy.relay import MAX_BODY_BYTES

[DELTA] = sse({"choices": [{"delta": {"content": "Hi"}}]})
ANSWER = b'{"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}], "usage": {"prompt_tokens": 7}}'


@pytest.fixture
def proxy(provider):
    with Proxy(provider.url) as running:
        yield running


def raw_exchange(proxy, request):
    with socket.create_connection(("127.0.0.1", proxy.port), timeout=30) as connection:
        connection.sendall(request)
        return connection.recv(65536)


def test_every_recorded_exchange_gives_the_values_that_the_hooks_give(provider, proxy):
    @contextmanager
    def in_turn(name):
        yield {"turnmeter-turn": name, "turnmeter-turn-id": name}

    traffic.replay(provider, proxy.url, in_turn)
    traffic.assert_expected_values()


def test_status_headers_and_bytes_pass_through_both_ways(provider, proxy):
    told = {"retry-after": "7", "x-request-id": "req_1", "set-cookie": "a=b", "content-type": "text/odd"}
    provider.play(Raw([b"\xff not json"], 429, told))
    headers = {"authorization": "Bearer key", "x-odd": "1", "connection": "keep-alive, x-hop", "x-hop": "1"}
    headers |= {"Turnmeter-Agent": "a", "x-turnmeter-turn": "b"}
    for _ in range(2):
        connection = http.client.HTTPConnection("127.0.0.1", proxy.port)
        connection.request("POST", "/v1/chat/completions", chat_body(), headers)
        response = connection.getresponse()
        assert (response.status, response.read()) == (429, b"\xff not json")
        assert {name: response.headers[name] for name in told} == told
        connection.close()
    assert provider.requests[-1].body == chat_body()
    assert provider.requests[-1].headers == {
        "host": provider.url.removeprefix("http://"),
        "accept-encoding": "identity",
        "content-length": str(len(chat_body())),
        "authorization": "Bearer key",
        "x-odd": "1",
    }


def test_a_stream_is_not_buffered_and_leaving_it_hangs_up_on_the_upstream(data_dir):
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        Proxy(f"http://127.0.0.1:{server.getsockname()[1]}") as proxy,
    ):
        client = http.client.HTTPConnection("127.0.0.1", proxy.port, timeout=30)
        client.request("POST", "/v1/chat/completions?a=%2F+b&c", chat_body(stream=True))
        with server.accept()[0] as upstream:
            upstream.settimeout(30)
            assert upstream.recv(65536).startswith(b"POST /v1/chat/completions?a=%2F+b&c HTTP/1.1")
            upstream.sendall(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n%x\r\n%b\r\n" % (len(DELTA), DELTA))
            assert client.getresponse().read(len(DELTA)) == DELTA
            client.close()
            while upstream.recv(65536):  # which times out unless the proxy hangs up
                pass
        [call] = eventually(lambda: events(data_dir, "call"))
    assert (call["outcome"], call["reply_chars"], call["source"]) == ("cancelled", 2, "proxy")
    assert call["first_token_ms"] <= call["duration_ms"]


def test_a_stream_that_the_upstream_cuts_is_cut_for_the_client(provider, proxy, data_dir):
    provider.play(Raw([DELTA], cut=True))
    with httpx2.stream("POST", proxy.chat_url, content=chat_body(stream=True)) as response:
        chunks = response.iter_bytes()
        assert next(chunks) == DELTA
        with pytest.raises(httpx2.RemoteProtocolError):
            next(chunks)
    assert [(call["outcome"], call["reply_chars"]) for call in events(data_dir, "call")] == [("error", 2)]


def test_compressed_bodies_stay_compressed_and_are_still_billed(provider, proxy, data_dir):
    provider.play(Raw([gzip.compress(ANSWER)], headers={"content-encoding": "gzip"}))
    body, headers = gzip.compress(chat_body()), {"content-encoding": "gzip", "accept-encoding": "br, gzip, zstd"}
    response = httpx2.post(proxy.chat_url, content=body, headers=headers)
    assert (response.headers["content-encoding"], response.content) == ("gzip", ANSWER)
    assert (provider.requests[0].body, provider.requests[0].headers["accept-encoding"]) == (body, "gzip")
    assert events(data_dir, "call")[0]["usage"]["input_tokens"] == 7


def test_other_requests_and_redirects_pass_unrecorded(provider, proxy, data_dir):
    provider.play(Raw([b"{}"]), Raw([b"{}"]), Raw([], 307, {"location": f"{provider.url}/elsewhere"}))
    assert httpx2.get(f"{proxy.url}/v1/models").json() == {}
    assert httpx2.post(f"{proxy.url}/v1/files", content=iter([b"x" * 2**20] * 3)).json() == {}
    assert httpx2.post(proxy.chat_url, content=chat_body()).status_code == 307
    assert [len(request.body) for request in provider.requests] == [0, 3 * 2**20, len(chat_body())]
    assert events(data_dir, "call") == []


def test_a_client_may_give_the_upstreams_path_or_leave_it_out(provider):
    with Proxy(f"{provider.url}/openai/v1/") as proxy:
        assert f"export OPENAI_BASE_URL={proxy.url}/openai/v1" in proxy.output
        for path in ("/openai/v1/chat/completions", "/chat/completions"):
            httpx2.post(proxy.url + path, content=chat_body())
    assert [request.path for request in provider.requests] == ["/openai/v1/chat/completions"] * 2


def test_only_the_configured_upstream_is_reached(provider, proxy):
    with socket.create_server(("127.0.0.1", 0)) as other:
        there = b"127.0.0.1:%d" % other.getsockname()[1]
        for line in (b"GET http://%b/v1/models" % there, b"CONNECT %b" % there):
            assert raw_exchange(proxy, b"%b HTTP/1.1\r\nhost: %b\r\n\r\n" % (line, there)).startswith(b"HTTP/1.1 400")
        provider.play(Raw([b"{}"]))
        raw_exchange(proxy, b"GET //%b/ HTTP/1.1\r\nhost: %b\r\n\r\n" % (there, there))
        assert len(provider.requests) == 1
        other.setblocking(False)
        with pytest.raises(BlockingIOError):
            other.accept()


def test_the_networks_own_proxy_is_used(provider):
    held, url = dead_port()
    provider.play(Raw([b"{}"]))
    with held, Proxy(url, env=os.environ | {"http_proxy": provider.url, "no_proxy": "", "NO_PROXY": ""}) as proxy:
        httpx2.get(f"{proxy.url}/v1/models")
    assert provider.requests[0].path == f"{url}/v1/models"


@pytest.mark.parametrize("exempt", ["127.0.0.1", "127.0.0.1:{port}"])
def test_an_exempt_upstream_is_reached_directly(exempt, provider):
    held, url = dead_port()
    provider.play(Raw([b"{}"]))
    variables = {"http_proxy": url, "no_proxy": exempt.format(port=provider.url.rpartition(":")[2])}
    with held, Proxy(provider.url, env=os.environ | variables) as proxy:
        assert httpx2.get(f"{proxy.url}/v1/models").status_code == 200


def test_an_oversized_body_is_refused_unread_and_unsent(provider, proxy):
    head = b"POST /v1/messages HTTP/1.1\r\nhost: h\r\nexpect: 100-continue\r\ncontent-length: %d\r\n\r\n"
    assert raw_exchange(proxy, head % MAX_BODY_BYTES).startswith(b"HTTP/1.1 100 Continue")
    assert raw_exchange(proxy, head % (MAX_BODY_BYTES + 1)).startswith(b"HTTP/1.1 413")
    response = httpx2.post(proxy.chat_url, content=iter([b"x" * 2**20] * (MAX_BODY_BYTES // 2**20 + 1)), timeout=60)
    assert (response.status_code, response.headers["x-should-retry"]) == (413, "false")
    assert "at most 128 MiB" in response.json()["error"]["message"]
    assert provider.requests == []


def test_a_websocket_is_refused_with_the_reason(proxy):
    response = httpx2.get(f"{proxy.url}/v1/realtime", headers={"upgrade": "websocket", "connection": "upgrade"})
    assert (response.status_code, response.json()["error"]["code"]) == (400, "websocket")


def test_a_dead_upstream_is_named_and_each_attempt_recorded(data_dir):
    held, url = dead_port()
    with held, Proxy(url) as proxy, pytest.raises(openai.InternalServerError, match=f"{url}: Connection refused"):
        ask(openai_client(proxy, max_retries=1))
    assert [(call["cause"], call["error_type"], call.get("status")) for call in events(data_dir, "call")] == [
        ("first", "ClientConnectorError", None),
        ("transport_retry", "ClientConnectorError", None),
    ]


def test_each_sdk_reads_a_refusal_as_its_own_error_and_does_not_retry(provider, data_dir):
    import boto3
    from botocore.exceptions import ClientError
    from google import genai

    with Proxy(provider.url, "--max-calls", "0") as proxy:
        with pytest.raises(openai.BadRequestError, match="max_calls=0") as refused:
            ask(openai_client(proxy))
        assert refused.value.code == "budget_exceeded"
        with pytest.raises(anthropic.BadRequestError, match="max_calls=0") as refused:
            anthropic_client(proxy).messages.create(model=CLAUDE, max_tokens=9, messages=[user("hi")])
        assert refused.value.body["error"]["type"] == "invalid_request_error"
        gemini = genai.Client(api_key="key", http_options={"base_url": proxy.url})
        with pytest.raises(genai.errors.ClientError, match=r"FAILED_PRECONDITION.*max_calls=0"):
            gemini.models.generate_content(model="gemini-2.5-flash", contents="hi")
        keys = {"aws_access_key_id": "a", "aws_secret_access_key": "b"}
        bedrock = boto3.client("bedrock-runtime", "us-east-1", endpoint_url=proxy.url, **keys)
        with pytest.raises(ClientError, match=r"ValidationException.*max_calls=0"):
            bedrock.converse(modelId="m", messages=[{"role": "user", "content": [{"text": "hi"}]}])
    assert (len(events(data_dir, "breach")), events(data_dir, "call"), provider.requests) == (4, [], [])


def test_sigterm_stops_listening_but_lets_a_stream_finish(provider, proxy, data_dir):
    ending = sse({"choices": [{"delta": {}, "finish_reason": "stop"}]}, "[DONE]")
    provider.play(Raw([DELTA, go_on := threading.Event(), *[DELTA] * 500, *ending]))
    with httpx2.stream("POST", proxy.chat_url, content=chat_body(stream=True)) as response:
        proxy.process.terminate()
        eventually(lambda: not is_listening(proxy))
        go_on.set()
        assert response.read() == DELTA * 501 + b"".join(ending)
        assert proxy.process.wait(30) == 0
    assert [call["stop_reason"] for call in events(data_dir, "call")] == ["stop"]


def test_a_second_signal_cuts_streams_short_and_records_them(provider, proxy, data_dir):
    provider.play(Raw([DELTA, HOLD]))
    with httpx2.stream("POST", proxy.chat_url, content=chat_body(stream=True)):
        proxy.process.terminate()
        eventually(lambda: not is_listening(proxy))
        proxy.stop()
    assert [call["outcome"] for call in events(data_dir, "call")] == ["cancelled"]


def is_listening(proxy):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", proxy.port)) == 0


@pytest.mark.parametrize(
    ("upstream", "said"),
    [
        (f"127.0.0.1/{MARKER}", "starts with http://"),
        ("http://127.0.0.1:port", "starts with http://"),
        (f"http://me:{MARKER}@127.0.0.1", "holds no key"),
        (f"http://127.0.0.1?key={MARKER}", "holds no key"),
    ],
)
def test_a_bad_upstream_is_explained_and_not_quoted(upstream, said):
    done = turnmeter("proxy", "--upstream", upstream, status=2)
    assert said in done.stderr
    assert_no_marker(done.stderr)


def test_a_port_in_use_is_explained(provider):
    done = turnmeter("proxy", "--upstream", provider.url, "--port", provider.url.rpartition(":")[2], status=2)
    assert "Address already in use; choose another" in done.stderr


def test_no_key_query_header_or_text_is_stored_or_logged(provider, proxy, data_dir):
    said = f"{MARKER} was said"
    headers = {"authorization": f"Bearer {MARKER}", "cookie": f"a={MARKER}", f"turnmeter-{MARKER}": said}
    replies = [
        Say(said),
        Raw([json.dumps({"error": {"message": said}}).encode()], 400, {"x-note": said, "set-cookie": said}),
        Raw(sse({"choices": [{"delta": {"content": said}}]}), cut=True),
        Raw([b"{}"], headers={said: said}),  # which is not HTTP
    ]
    for reply in replies:
        provider.play(reply)
        with httpx2.stream(
            "POST", f"{proxy.url}/{MARKER}/chat/completions?key={MARKER}", content=chat_body(said), headers=headers
        ) as response:
            first_chunk = next(response.iter_text())
    assert response.status_code == 502
    assert b" 400 " in raw_exchange(proxy, f"POST /?key={MARKER} HTTP/1.1\r\n{said}\r\n\r\n".encode())
    output = proxy.stop()
    assert len(events(data_dir, "call")) == len(replies)
    assert "a request header was ignored" in output
    assert_no_marker(first_chunk + output + stored_bytes(data_dir) + reading_outputs())
