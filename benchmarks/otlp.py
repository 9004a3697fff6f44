"""How fast spans become queryable, and what export and prune take: `python benchmarks/otlp.py [SPANS]`.

The clock runs from the first request to `turnmeter serve` until `turnmeter sql`, in a fresh process, has returned
the right count. The baseline is what any receiver on the official library must do at least: parse each batch and
copy out its attributes, with nothing stored.
"""

import base64
import gzip
import json
import os
import random
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import urllib3
from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

BATCH = 512  # the SDKs' default
TURNMETER = [sys.executable, "-m", "turnmeter"]
KINDS = {str: "string_value", int: "int_value"}


def batches(count, content_chars):
    """Traces of an agent, two calls and a tool run."""
    rng, now = random.Random(1), time.time_ns()
    content = {"gen_ai.input.messages": rng.randbytes(content_chars // 2).hex()} if content_chars else {}
    for first in range(0, count, BATCH):
        request = ExportTraceServiceRequest()
        spans = request.resource_spans.add().scope_spans.add(scope={"name": "benchmark"}).spans
        for number in range(first, min(first + BATCH, count)):
            if number % 4 == 0:
                trace, root, facts = rng.randbytes(16), rng.randbytes(8), {"gen_ai.operation.name": "invoke_agent"}
            elif number % 4 == 2:
                facts = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "search"}
            else:
                facts = {
                    "gen_ai.operation.name": "chat",
                    "gen_ai.provider.name": "openai",
                    "gen_ai.request.model": "gpt-4o-mini",
                    "gen_ai.response.model": "gpt-4o-mini-2024-07-18",
                    "gen_ai.response.id": f"chatcmpl-{rng.randbytes(14).hex()}",
                    "gen_ai.response.finish_reasons": "stop",
                    "gen_ai.usage.input_tokens": rng.randrange(100, 9000),
                    "gen_ai.usage.output_tokens": rng.randrange(10, 500),
                    "server.address": "api.openai.com",
                    "server.port": 443,
                    **content,
                }
            started = now - (count - number) * 10**8
            spans.add(
                trace_id=trace,
                span_id=rng.randbytes(8) if number % 4 else root,
                parent_span_id=root if number % 4 else b"",
                start_time_unix_nano=started,
                end_time_unix_nano=started + (9 if number % 4 else 40) * 10**7,
                attributes=[{"key": key, "value": {KINDS[type(value)]: value}} for key, value in facts.items()],
            )
        yield request


def as_json(request):
    document = MessageToDict(request)
    for span in document["resourceSpans"][0]["scopeSpans"][0]["spans"]:
        span |= {key: base64.b64decode(value).hex() for key, value in span.items() if key.endswith("Id")}
    return json.dumps(document).encode()


def command(*arguments):
    started = time.perf_counter()
    output = subprocess.run([*TURNMETER, *arguments], check=True, capture_output=True).stdout
    return output, time.perf_counter() - started


@contextmanager
def serving():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*TURNMETER, "serve", "--port", str(port)], **quiet) as server:
        url = f"http://127.0.0.1:{port}/v1/traces"
        try:
            urllib3.request("GET", url, retries=urllib3.Retry(12, backoff_factor=0.05, backoff_max=2))
            yield url
        finally:
            server.kill()  # what was acknowledged must be there all the same


def receive(bodies, headers, count):
    with serving() as url, ThreadPoolExecutor(2) as senders:
        started = time.perf_counter()
        answers = senders.map(lambda body: urllib3.request("POST", url, body=body, headers=headers, timeout=60), bodies)
        assert {answer.status for answer in answers} == {200}
    counted = "SELECT (SELECT count(*) FROM calls) + (SELECT count(*) FROM tool_runs) + count(*) AS spans FROM turns"
    assert json.loads(command("sql", "--json", counted)[0]) == [{"spans": count}]
    return time.perf_counter() - started


def parse_only(bodies):
    started = time.perf_counter()
    for body in bodies:
        for span in ExportTraceServiceRequest.FromString(body).resource_spans[0].scope_spans[0].spans:
            {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in span.attributes}
    return time.perf_counter() - started


def main(count):
    protobuf = {"content-type": "application/x-protobuf"}
    requests = list(batches(count, 0))
    plain = [request.SerializeToString() for request in requests]
    with_content = [gzip.compress(request.SerializeToString(), 1) for request in batches(count, 4000)]
    baseline = parse_only(plain)
    print(f"{'baseline: parse only':32}{count / baseline:10,.0f} spans/s")
    with tempfile.TemporaryDirectory() as folder:
        for name, bodies, headers in (
            ("protobuf", plain, protobuf),
            ("JSON", list(map(as_json, requests)), {"content-type": "application/json"}),
            ("protobuf, gzip, 4 kB prompts", with_content, protobuf | {"content-encoding": "gzip"}),
        ):
            os.environ["TURNMETER_DIR"] = tempfile.mkdtemp(dir=folder)
            took = receive(bodies, headers, count)
            print(f"{name:32}{count / took:10,.0f} spans/s queryable, {took / baseline:.1f}x the baseline's time")
        os.chdir(folder)
        for arguments in (
            "export all.otlp.jsonl",
            "import all.otlp.jsonl",
            "export calls.parquet",
            "export calls.csv",
            f"prune --older-than {count // 20}s",
        ):
            print(f"{arguments:32}{command(*arguments.split())[1]:10.2f} s")


if __name__ == "__main__":
    main(int(sys.argv[1]) // 4 * 4 if len(sys.argv) > 1 else 100_000)
