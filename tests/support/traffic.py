"""The public recordings of provider traffic, replayed through a real HTTP client."""

import base64
import gzip
import json
import random
from urllib.parse import urlsplit

import httpx2

from support import shared, sql
from support.provider import Raw

_TOKENS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens")


def exchanges():
    files = (shared(f"data/traffic/{name}.jsonl.gz") for name in ("exchanges", "large"))
    return [json.loads(line) for file in files for line in gzip.decompress(file.read_bytes()).splitlines()]


def split(body, rng):
    cuts = sorted(rng.randrange(len(body) + 1) for _ in range(6))
    return [body[start:end] for start, end in zip([0, *cuts], [*cuts, len(body)], strict=True)]


def replay(provider, base_url, in_turn):
    """Send every exchange inside `in_turn(its id)`, a context manager that yields any headers to add."""
    rng = random.Random(0)
    with httpx2.Client(timeout=30) as client:
        for exchange in exchanges():
            encoded = exchange.get("response_body_b64")
            body = base64.b64decode(encoded) if encoded else exchange["response_body"].encode()
            provider.play(Raw(split(body, rng), exchange["status"], exchange["response_headers"]))
            url = urlsplit(exchange["url"])
            with in_turn(exchange["id"]) as headers:
                response = client.request(
                    exchange["method"],
                    f"{base_url}{url.path}?{url.query}",
                    headers={**exchange["request_headers"], **headers},
                    content=exchange["request_body"] or None,
                )
            assert response.content == body


def assert_expected_values():
    """Each exchange's turn is named by its id. What polling told is expected of the call that it amends."""
    rows = sql(f"SELECT turn_name, response_id, tool_calls, tool_count, stop_reason, {', '.join(_TOKENS)} FROM calls")
    found = {row["turn_name"]: row for row in rows}
    expected, call_of = {}, {}
    for exchange in exchanges():
        values = dict(exchange["expected"])
        if exchange["method"] == "GET":
            response_id = urlsplit(exchange["url"]).path.rpartition("/")[2]
            call = call_of.setdefault(response_id, None)
            if values["input_tokens"] is not None:
                expected[call] = {**values, "tools_declared": expected.get(call, values)["tools_declared"]}
        elif exchange["api"] != "count-tokens":
            expected[exchange["id"]] = values
            call_of[found[exchange["id"]]["response_id"]] = exchange["id"]
    assert len(rows) == len(expected) > 1100
    for name, values in expected.items():
        row = {**found[name], "tools_declared": found[name]["tool_count"]}
        wanted = {**values, "tool_calls": values["tool_calls"] or []}
        assert {key: row[key] for key in wanted} | {"tool_calls": row["tool_calls"] or []} == wanted, name
