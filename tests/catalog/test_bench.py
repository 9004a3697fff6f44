"""The scripted server moves a clock of its own, so that no test depends on how busy the machine is."""

import json
from contextlib import contextmanager
from pathlib import Path
from random import Random

import pytest
from support.catalogs import as_json, catalog, serving, tool, write
from support.llama import llama_server

from turnmeter.catalog.bench import endpoint, fit


@pytest.fixture
def source():
    return write("tools.json", [tool(f"t{n}", "Find an order by its number. " * 40) for n in range(20)])


@pytest.fixture
def scripted(monkeypatch):
    @contextmanager
    def server(per_1000=20.0, per_tool=0.0, caches=True, reads_tools=True):
        now, seen, noise = [0.0], set(), Random(1)
        monkeypatch.setattr(endpoint, "perf_counter", lambda: now[0])

        def answer(request):
            text = json.dumps(request.body["tools"])
            tokens = 30 + len(text) // 4 * reads_tools
            cached = tokens - 10 if caches and text in seen else 0
            seen.add(text)
            stall = 900 * (noise.random() < 0.03)
            slope = per_1000 / 4 if cached else per_1000
            now[0] += (
                200 + slope * tokens / 1000 + per_tool * len(request.body["tools"]) + noise.gauss(0, 2) + stall
            ) / 1000
            if request.path == "/v1/messages":
                usage = {
                    "input_tokens": 10,
                    "cache_read_input_tokens": cached,
                    "cache_creation_input_tokens": tokens - cached - 10,
                }
                return [{"type": "message_start", "message": {"usage": usage}}, {"type": "content_block_delta"}]
            usage = {"prompt_tokens": tokens, "prompt_tokens_details": {"cached_tokens": cached} if caches else None}
            return [{"choices": [{"delta": {"content": "Hi"}}], "usage": None}, {"choices": [], "usage": usage}]

        with serving(answer) as running:
            yield running

    return server


@pytest.mark.parametrize("model", ["gpt-4o", "claude-sonnet-4-5"])
def test_a_known_slope_is_recovered_cached_and_uncached(model, source, scripted, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "CANARY")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "CANARY")
    with scripted() as server:
        found = as_json("bench", source, "--model", model, "--url", f"{server.url}/v1")
    assert found["uncached"]["ms"] == pytest.approx(20, rel=0.1)
    assert found["cached"]["ms"] == pytest.approx(5, rel=0.1)
    assert found["uncached"]["interval"][0] < 20 < found["uncached"]["interval"][1]
    assert found["explained_by"] == "weight"
    assert not any("CANARY" in str(request.headers) for request in server.requests)
    assert {len(request.body["tools"]) for request in server.requests[2:14]} == {1, 5, 10, 15, 20}


@pytest.mark.parametrize(("per_1000", "per_tool", "cause"), [(0, 5, "count"), (20, 5, "both"), (0, 0, "neither")])
def test_weight_is_told_from_tool_count(per_1000, per_tool, cause, source, scripted):
    with scripted(per_1000, per_tool, caches=False) as server:
        found = as_json("bench", source, "--model", "m", "--url", server.url)
    assert (found["explained_by"], found["cached"]) == (cause, None)
    assert Path("turnmeter-catalog.json").exists() is (cause != "count")


def test_a_server_that_drops_the_tools_fails_at_once(source, scripted):
    with scripted(reads_tools=False) as server:
        assert (
            "not reaching the model" in catalog("bench", source, "--model", "m", "--url", server.url, status=2).stderr
        )
    assert len(server.requests) == 2


def test_the_spend_comes_first_and_few_points_get_no_interval(source, scripted):
    with scripted() as server:
        options = [source, "--model", "gpt-4o", "--url", server.url, "--sizes", "1,40", "--rounds", 2]
        spend = catalog("bench", *options, "--dry-run").stderr
        assert not server.requests
        assert "too few for an interval" in catalog("bench", *options).words
    assert spend.startswith(f"{len(server.requests)} requests")
    assert "$0." in spend


def test_a_chunk_that_only_names_the_role_is_no_token(source):
    chunks = [{"choices": [{"delta": {"role": "assistant", "content": ""}}], "usage": {"prompt_tokens": 9}}]
    with serving(lambda _: chunks) as server:
        assert "streamed no token" in catalog("bench", source, "--model", "m", "--url", server.url, status=2).stderr


def test_a_slope_applies_to_its_own_model_only(source):
    write("turnmeter.toml", "[catalog]\nlatency_budget_ms = 500")
    catalog("bench", "--model", "gpt-4o", "--point", "0:0", "--point", "1000:20")
    weight = as_json("weigh", source)
    assert weight["first_token"]["uncached"]["budget_share"] == pytest.approx(weight["tokens"] * 0.02 / 500)
    change = as_json("diff", source, write("less.json", [tool("t0")]), status=1)
    assert change["first_token"]["uncached"]["ms"] == pytest.approx(change["weight"]["tokens"] * 0.02)
    assert as_json("weigh", source, "--model", "gpt-4o-mini")["first_token"] is None


def test_the_interval_holds_the_true_slope_about_as_often_as_it_claims():
    noise, held = Random(0), 0
    for _ in range(40):
        sizes = [fit.Size(n, n * 1000, [20 * n + noise.lognormvariate(4, 0.6) for _ in range(7)]) for n in range(5)]
        low, high = fit.slope(sizes).interval
        held += low <= 20 <= high
    assert held >= 35


def test_llama_cpp_reads_the_tools_and_reports_its_cache():
    source = write("tools.json", [tool(f"t{n}", "Find an order by its number. " * 6) for n in range(4)])
    with llama_server() as url:
        found = as_json("bench", source, "--model", "smol", "--url", url, "--sizes", "1,2,4", "--rounds", 1)
    assert found["uncached"]["samples"] == found["cached"]["samples"] == 3
    assert found["sizes"][2]["prompt_tokens"] > 2 * found["sizes"][0]["prompt_tokens"]


def test_llama_cpp_with_a_template_that_drops_tools_is_caught(source):
    with llama_server(template=None) as url:
        assert "not reaching the model" in catalog("bench", source, "--model", "smol", "--url", url, status=2).stderr
