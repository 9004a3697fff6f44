import http.client
import resource
import threading
from pathlib import Path

import pytest
from support.clients import chat_body
from support.provider import Raw, events, sse
from support.proxy import Proxy

STREAMS, ROUNDS = 500, 24


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="reads memory from /proc")
def test_500_streams_at_once_hold_neither_their_prompts_nor_their_replies(provider, data_dir):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 4096)), hard))
    [delta] = sse({"choices": [{"delta": {"content": "x" * 8000}}]})
    ending = b"".join(sse({"choices": [{"delta": {}, "finish_reason": "stop"}]}, "[DONE]"))
    gates = [threading.Event() for _ in range(ROUNDS)]
    provider.play(Raw([*(each for gate in gates for each in (gate, delta)), ending]))

    def memory_mb():
        return int(Path(f"/proc/{proxy.process.pid}/statm").read_text().split()[1]) * resource.getpagesize() / 1e6

    def open_stream(number):
        connection = http.client.HTTPConnection("127.0.0.1", proxy.port, timeout=60)
        connection.request("POST", "/v1/chat/completions", chat_body(f"{number} " + "y" * 200_000, stream=True))
        return connection, connection.getresponse()

    with Proxy(provider.url) as proxy:
        idle = memory_mb()
        streams = [open_stream(number) for number in range(STREAMS)]  # 100 MB in
        opened = memory_mb()
        for gate in gates:  # 96 MB out
            gate.set()
            assert all(response.read(len(delta)) == delta for _, response in streams)
        assert all(response.read() == ending for _, response in streams)
        assert opened - idle < 40
        assert memory_mb() - opened < 20
    for connection, _ in streams:
        connection.close()
    assert [call["reply_chars"] for call in events(data_dir, "call")] == [8000 * ROUNDS] * STREAMS
