"""What fuzzing found, and a short seeded round of every target."""

import gzip
import io
import json
import random
import subprocess
import sys
from functools import partial

import brotli
import httpx2
import pytest
import zstandard
from support import ROOT, spans
from support.clients import chat_body
from support.provider import Raw, sse

import turnmeter
from turnmeter.errors import TurnmeterError
from turnmeter.store.imports import import_file

ROUND = """
import random
from reliability.fuzz import TARGETS, Choices
rng = random.Random(0)
for target in TARGETS.values():
    for _ in range(300):
        target(Choices(rng.randbytes(64)))
"""
PACKERS = {
    "gzip": partial(gzip.compress, compresslevel=1),
    "br": partial(brotli.compress, quality=4),
    "zstd": zstandard.compress,
}
ANSWER = {"choices": [{"finish_reason": "stop"}], "usage": {"prompt_tokens": 7, "completion_tokens": 1}}


def test_a_round_of_fuzzing():
    done = subprocess.run([sys.executable, "-c", ROUND], cwd=ROOT / "tests", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def read_raw(provider):
    with httpx2.stream("POST", provider.url + "/chat/completions", content=chat_body()) as response:
        return b"".join(response.iter_raw())


@pytest.mark.parametrize("encoding", ["gzip", "br", "zstd", "identity"])
def test_a_damaged_reply_is_the_providers_error_and_not_ours(provider, recorded, encoding):
    provider.play(Raw([b"\0" + b"\xff" * 32], 200, {"content-encoding": encoding}))
    assert len(read_raw(provider)) == 33
    assert recorded.column("error_type") == ["invalid_response"]


@pytest.mark.parametrize("encoding", PACKERS)
def test_a_large_reply_that_is_no_bomb_is_read(provider, recorded, encoding):
    packed = PACKERS[encoding](json.dumps({"filler": random.Random(0).randbytes(2**17).hex() * 40, **ANSWER}).encode())
    provider.play(Raw([packed[:100_000], packed[100_000:]], 200, {"content-encoding": encoding}))
    read_raw(provider)
    assert recorded.column("usage") == [{"input_tokens": 7, "output_tokens": 1}]


def test_a_stream_of_many_gzip_members(provider, recorded):
    members = map(gzip.compress, sse(ANSWER, "[DONE]"))
    provider.play(Raw([gzip.compress(b"\n") * 3000 + b"".join(members)], 200, {"content-encoding": "gzip"}))
    read_raw(provider)
    assert recorded.column("usage") == [{"input_tokens": 7, "output_tokens": 1}]


@pytest.mark.parametrize("odd", [b'"cut \\ud83d in half"', b'"\xff"', b"1e999"])
def test_a_call_whose_tools_cannot_be_read_is_recorded_and_held_to_its_budget(provider, recorded, odd):
    body = chat_body(tools=[{"name": "f", "description": "ODD"}]).replace(b'"ODD"', odd)
    provider.play(Raw([json.dumps(ANSWER).encode()]))
    with pytest.raises(turnmeter.BudgetExceeded), turnmeter.turn(max_calls=1):
        [httpx2.post(provider.url + "/chat/completions", content=body) for _ in range(2)]
    assert [(call["usage"]["input_tokens"], call.get("tool_count")) for call in recorded()] == [(7, None)]


def test_spans_before_the_damage_in_a_gzip_file_are_kept():
    requests = b"".join(json.dumps(spans.request(spans.chat())).encode() + b"\n" for _ in range(3))
    counts = spans.imported(gzip.compress(requests) + b"not gzip")
    assert (counts.added, counts.damaged) == (2, 1)


def test_a_time_of_absurd_length_is_refused():
    log = b"message_id,sender,recipient,sent_at\n1,a,b,2026-03-01 14:" + b"9" * 60
    with pytest.raises(TurnmeterError, match="not a date and time"):
        import_file(io.BufferedReader(io.BytesIO(log)))
