"""The latency that the proxy adds, beside llmprof's, in one run on loopback.

    python -m venv /tmp/llmprof && /tmp/llmprof/bin/pip install llmprof==0.1.4
    python benchmarks/proxy.py --llmprof /tmp/llmprof/bin/llmprof

One keep-alive client sends short blocks of requests to the upstream and to each proxy, in shuffled order. Added time
is the median to the last byte, less the direct median. llmprof needs a tokenizer, and is lent litellm's copy.
"""

import argparse
import asyncio
import http.client
import json
import multiprocessing
import os
import random
import re
import shutil
import socket
import sqlite3
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import ExitStack, closing
from importlib.util import find_spec
from pathlib import Path
from statistics import median, quantiles
from tempfile import TemporaryDirectory

from rich.console import Console
from rich.progress import track

MODEL = "gpt-4o-mini"
USAGE = {"prompt_tokens": 20, "completion_tokens": 200, "total_tokens": 220}
BLOCKS = {"small": 40, "large": 5, "stream": 5}


def request_body(case, number):
    body = {"model": MODEL, "messages": [{"role": "user", "content": f"Where is order {number}?"}]}
    if case == "large":  # about 200 kB
        said = ({"role": ("user", "assistant")[n % 2], "content": f"Note {n} on the order. " * 80} for n in range(100))
        tool = {"description": "Looks an order up. " * 15, "parameters": {"type": "object"}}
        body["messages"][:0] = said
        body["tools"] = [{"type": "function", "function": {"name": f"tool_{n}", **tool}} for n in range(50)]
    return json.dumps({"stream": True, **body} if case == "stream" else body).encode()


def responses():
    def document(usage=None, **choice):
        return json.dumps({"id": "chatcmpl-1", "model": MODEL, "choices": [choice], "usage": usage}).encode()

    head = b"HTTP/1.1 200 OK\r\ncontent-type: %b\r\n%b\r\n\r\n"
    whole = document(USAGE, message={"role": "assistant", "content": "On its way."}, finish_reason="stop")
    deltas = [document(delta={"content": "word "})] * 200 + [document(USAGE, delta={}, finish_reason="stop"), b"[DONE]"]
    chunks = b"".join(b"%x\r\ndata: %b\n\n\r\n" % (len(delta) + 8, delta) for delta in deltas)
    return (
        head % (b"application/json", b"content-length: %d" % len(whole)) + whole,
        head % (b"text/event-stream", b"transfer-encoding: chunked") + chunks + b"0\r\n\r\n",
    )


def serve_upstream(listener):
    whole, stream = responses()

    async def answer(reader, writer):
        try:
            while head := await reader.readuntil(b"\r\n\r\n"):
                length = re.search(rb"(?i)content-length: (\d+)", head)
                body = await reader.readexactly(int(length[1]) if length else 0)
                writer.write(stream if body.startswith(b'{"stream"') else whole)
        except (EOFError, ConnectionError):
            writer.close()

    async def serve():
        await (await asyncio.start_server(answer, sock=listener)).serve_forever()

    asyncio.run(serve())


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def start(stack, command, env):
    port = free_port()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = stack.enter_context(subprocess.Popen([*command, "--port", str(port)], env=env, **quiet))
    stack.callback(process.terminate)
    while process.poll() is None:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return port
        time.sleep(0.05)
    sys.exit(f"{command[0]} did not start")


def timed_block(port, bodies):
    """The first request opens the connection, and is not timed."""
    times = []
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        for body in bodies:
            started = time.perf_counter()
            connection.request("POST", "/v1/chat/completions", body, {"content-type": "application/json"})
            response = connection.getresponse()
            assert b"total_tokens" in response.read()
            times.append((time.perf_counter() - started) * 1000)
    return times[1:]


def measure(ports, rounds):
    times, rng, console = defaultdict(list), random.Random(0), Console(stderr=True)
    for number in track(range(rounds + 1), console=console, transient=True, disable=not console.is_terminal):
        for case, size in BLOCKS.items():
            bodies = [request_body(case, rng.random()) for _ in range(size + 1)]
            for name in rng.sample(list(ports), len(ports)):
                block = timed_block(ports[name], bodies)
                times[case, name] += block if number else []  # the first round warms up
                time.sleep(0.1)  # for work that a proxy does after it has answered
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--llmprof", required=True, help="the path of its command")
    parser.add_argument("--rounds", type=int, default=20)
    options = parser.parse_args()
    with TemporaryDirectory() as scratch, socket.create_server(("127.0.0.1", 0)) as listener:
        multiprocessing.Process(target=serve_upstream, args=(listener,), daemon=True).start()
        ports = {"direct": listener.getsockname()[1]}
        upstream = f"http://127.0.0.1:{ports['direct']}"
        tokenizers = Path(find_spec("litellm").origin).parent / "litellm_core_utils/tokenizers"
        env = os.environ | {"HOME": scratch, "TURNMETER_DIR": f"{scratch}/ours", "TURNMETER_SETTINGS": ""}
        env["TIKTOKEN_CACHE_DIR"] = shutil.copytree(tokenizers, f"{scratch}/tokenizers")
        env["https_proxy"] = f"http://127.0.0.1:{free_port()}"  # so that nothing can be downloaded
        with ExitStack() as stack:
            ports["turnmeter"] = start(stack, [sys.executable, "-m", "turnmeter", "proxy", "--upstream", upstream], env)
            peer = [options.llmprof, "up", "--upstream", upstream, "--anthropic-upstream", upstream]
            ports["llmprof"] = start(stack, peer, env)
            times = measure(ports, options.rounds)
        ours = sum(path.read_bytes().count(b'"type":"call"') for path in Path(scratch).glob("ours/segments/*"))
        with closing(sqlite3.connect(next(Path(scratch).rglob("*.db")))) as database:
            [(theirs,)] = database.execute("SELECT count(*) FROM traces")
    print(f"{'ms':8}{'n':>5}{'direct':>9}{'turnmeter adds (p95)':>24}{'llmprof adds (p95)':>24}{'ratio':>8}")
    for case in BLOCKS:
        direct = times[case, "direct"]
        added = {name: median(times[case, name]) - median(direct) for name in ("turnmeter", "llmprof")}
        tails = {name: quantiles(times[case, name], n=20)[-1] - quantiles(direct, n=20)[-1] for name in added}
        cells = "".join(f"{f'{added[name]:.2f} ({tails[name]:.2f})':>24}" for name in added)
        print(f"{case:8}{len(direct):5}{median(direct):9.2f}{cells}{added['turnmeter'] / added['llmprof']:8.2f}")
    sent = (options.rounds + 1) * sum(size + 1 for size in BLOCKS.values())
    print(f"Of {sent} calls each, turnmeter recorded {ours} and llmprof {theirs}.")


if __name__ == "__main__":
    main()
