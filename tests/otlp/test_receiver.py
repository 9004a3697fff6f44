import gzip
import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import urllib3
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from support import turnmeter
from support.events import values
from support.planted import MARKER, assert_no_marker, reading_outputs, stored_bytes
from support.spans import chat, imported, receiver, request, totals

from turnmeter.otlp.decoding import LARGEST_REQUEST

PROGRAM = Path(__file__).with_name("instrumented.py")
PROTOBUF = "application/x-protobuf"


@pytest.fixture
def url():
    with receiver() as (_, address):
        yield address


def post(url, body, media_type="application/json", **headers):
    body = json.dumps(body) if isinstance(body, dict) else body
    headers = {"content-type": media_type, **{f"content-{name}": value for name, value in headers.items()}}
    return urllib3.request("POST", url, body=body, headers=headers, retries=False, timeout=60)


@pytest.mark.parametrize("instrumentors", ["official", "openinference", "official openinference"])
def test_real_instrumentors_give_the_right_totals_and_no_content(url, data_dir, instrumentors):
    subprocess.run([sys.executable, PROGRAM, url, *instrumentors.split()], check=True)
    sent = Path("sent.pb").read_bytes()
    assert all(f"{MARKER}_{place}".encode() in sent for place in ("prompt", "reply", "error", "span_name"))
    assert totals() == (5, 1300, 40)
    assert values("SELECT sum(cache_read_tokens), sum(cache_write_tokens), count(cost_usd) FROM calls") == [
        (900, 95, 4)
    ]
    assert values("SELECT error_type FROM calls WHERE outcome = 'error'") == [("openai.RateLimitError",)]
    assert values("SELECT count(first_token_ms) FROM calls WHERE model LIKE 'gpt%'") == [(1,)]
    assert values("SELECT turn_name, calls FROM turns") == [("shop", 5)]
    assert imported(sent).added == 0
    assert_no_marker(stored_bytes(data_dir))


def test_a_framework_and_its_sdk_count_once_though_their_traces_differ(url, data_dir):
    subprocess.run([sys.executable, PROGRAM, url, "openinference", "langchain"], check=True)
    assert totals() == (2, 200, 20)
    assert values("SELECT calls, ended FROM turns") == [(2, True)]
    assert values("SELECT tool FROM tool_runs") == [("lookup",)]
    printed = reading_outputs()
    assert "may lack their retries" in printed
    assert_no_marker(stored_bytes(data_dir) + printed)


def test_a_program_that_is_both_recorded_and_instrumented_counts_once(url):
    turnmeter("run", "--", sys.executable, PROGRAM, url, "openinference")
    assert values("SELECT DISTINCT source FROM calls") == [("hooks",)]
    assert totals() == (5, 1300, 40)


def test_what_was_acknowledged_outlives_sigkill_and_counts_once_when_sent_again():
    batches = [request(*(chat(trace=trace) for _ in range(50))) for trace in range(1, 9)]
    for _ in range(2):
        with receiver() as (process, url), ThreadPoolExecutor(4) as senders:
            assert {each.status for each in senders.map(post, [url] * 16, batches * 2)} == {200}
            process.kill()
        assert totals() == (400, 40_000, 8000)
    assert values("SELECT * FROM gap_events") == []


def test_a_batch_that_cannot_be_written_is_not_acknowledged(url, data_dir):
    data_dir.write_text("in the way")
    assert post(url, batch := request(chat())).status == 503
    data_dir.unlink()
    for _ in range(2):
        assert post(url, batch).status == 200
        assert totals() == (1, 100, 20)
        shutil.rmtree(data_dir)


def test_damaged_spans_are_reported_and_the_rest_are_kept(url):
    response = post(url, request(chat(), chat(traceId="none"), chat(seconds=-1)))
    assert response.json()["partialSuccess"]["rejectedSpans"] == "2"
    without_ids = ExportTraceServiceRequest()
    operation = {"key": "gen_ai.operation.name", "value": {"string_value": "chat"}}
    without_ids.resource_spans.add().scope_spans.add().spans.add(attributes=[operation])
    response = post(url, without_ids.SerializeToString(), PROTOBUF)
    assert ExportTraceServiceResponse.FromString(response.data).partial_success.rejected_spans == 1
    assert totals() == (1, 100, 20)


def test_bad_and_oversized_bodies_are_refused(url):
    good, too_much = json.dumps(request(chat())).encode(), b" " * (LARGEST_REQUEST + 1)
    assert post(url, good, "text/plain").status == post(url, good, encoding="br").status == 415
    for body in (good[:-1], b'{"resourceSpans": "PLANTED"}', b"\xff", b'{"x":' + b"[" * 10**5):
        response = post(url, body)
        assert response.status == 400
        assert_no_marker(response.data.decode())
    assert post(url, good, PROTOBUF).status == post(url, gzip.compress(good)[:-9], encoding="gzip").status == 400
    assert post(url, gzip.compress(too_much, 1), encoding="gzip").status == 413
    assert post(url, too_much).status == post(url, iter([too_much])).status == 413
    assert post(url, gzip.compress(good), "Application/JSON; charset=utf-8", encoding="GZIP").status == 200
    assert totals() == (1, 100, 20)
