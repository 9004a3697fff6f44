"""What must work whichever versions are installed. versions.py runs this with few packages besides."""

import asyncio
import json
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from urllib.request import Request, urlopen

import anthropic
import boto3
import openai
import pytest
import requests
import urllib3
from support import ROOT, spans, sql
from support import turnmeter as command
from support.provider import Fail, Raw, Say

import turnmeter

ASK = {"model": "gpt-4o-mini", "max_tokens": 9, "messages": [{"role": "user", "content": "hello"}]}
SDKS = pytest.mark.parametrize("sdk", ["OpenAI", "AsyncOpenAI", "Anthropic", "AsyncAnthropic"])


def ask(provider, sdk, stream=False):
    if "OpenAI" in sdk:
        create = getattr(openai, sdk)(base_url=provider.url + "/v1", api_key="key").chat.completions.create
        fields = {"stream_options": {"include_usage": True}} if stream else {}
    else:
        create, fields = getattr(anthropic, sdk)(base_url=provider.url, api_key="key").messages.create, {}

    async def awaited():
        reply = await create(**ASK, **fields, stream=stream)
        return [chunk async for chunk in reply] if stream else reply

    if sdk.startswith("Async"):
        return asyncio.run(awaited())
    reply = create(**ASK, **fields, stream=stream)
    return list(reply) if stream else reply


def billed(recorded):
    return [(call["usage"]["input_tokens"], call["usage"]["output_tokens"]) for call in recorded() if "usage" in call]


@SDKS
@pytest.mark.parametrize("stream", [False, True])
def test_a_retried_call_is_one_turn(provider, recorded, sdk, stream):
    provider.play(Fail(429), Say("done"))
    ask(provider, sdk, stream)
    says_so = "x-stainless-retry-count" in provider.requests[1].headers
    assert recorded.turns() == [["first", "transport_retry" if says_so else "resend"]]
    assert billed(recorded) == [(100, 10)]


@SDKS
@pytest.mark.parametrize("allowed", [0, 2])
def test_a_budget_comes_through_the_sdks_retries(provider, recorded, sdk, allowed):
    provider.play(Fail(500))
    raised = []
    with pytest.raises(turnmeter.BudgetExceeded), turnmeter.turn(max_calls=allowed):  # noqa: PT012
        try:
            ask(provider, sdk)
        except Exception as error:  # the turn would raise at its end, whatever the SDK made of it
            raised.append(type(error))
    assert raised == [turnmeter.BudgetExceeded]
    assert len(provider.requests) == len(recorded()) == allowed


@pytest.mark.parametrize("stream", [False, True])
def test_requests_and_its_adapters_retries(provider, recorded, stream):
    session = requests.Session()
    retry = urllib3.Retry(5, allowed_methods=None, status_forcelist=[500])
    session.mount("http://", requests.adapters.HTTPAdapter(max_retries=retry))
    body = ASK | {"stream": stream, "stream_options": {"include_usage": True}}
    provider.play(Fail(500), Say("done"))
    assert b"done" in b"".join(session.post(provider.url + "/chat/completions", json=body, stream=stream))
    assert (recorded.column("status"), billed(recorded)) == ([500, 200], [(100, 10)])
    provider.play(Fail(500))
    with pytest.raises(turnmeter.BudgetExceeded), turnmeter.turn(max_calls=2):
        session.post(provider.url + "/chat/completions", json=body)
    assert len(provider.requests) == 2


def test_our_own_retry_loop(provider, recorded):
    with pytest.raises(turnmeter.RetriesExhausted):  # noqa: PT012
        for attempt in turnmeter.retry(2):
            with attempt:
                int(ask(provider, "OpenAI").choices[0].message.content)
    assert recorded.turns() == [["first", "reask"]]


def test_boto3(provider, recorded):
    reply = {"output": {"message": {"content": []}}, "stopReason": "end_turn"}
    provider.play(Raw([json.dumps(reply | {"usage": {"inputTokens": 7, "outputTokens": 3}}).encode()], 200, {}))
    keys = {"aws_access_key_id": "id", "aws_secret_access_key": "key"}
    client = boto3.client("bedrock-runtime", "us-east-1", endpoint_url=provider.url, **keys)
    client.converse(modelId="m", messages=[{"role": "user", "content": [{"text": "hello"}]}])
    assert billed(recorded) == [(7, 3)]


@pytest.mark.parametrize("sdk", ["OpenAI", "Anthropic"])
def test_beside_another_instrumentor(provider, recorded, sdk):
    module = pytest.importorskip(f"openinference.instrumentation.{sdk.lower()}")
    exporter = import_module("opentelemetry.sdk.trace.export.in_memory_span_exporter").InMemorySpanExporter()
    tracing = import_module("opentelemetry.sdk.trace").TracerProvider()
    tracing.add_span_processor(import_module("opentelemetry.sdk.trace.export").SimpleSpanProcessor(exporter))
    instrumentor = getattr(module, f"{sdk}Instrumentor")()
    instrumentor.instrument(tracer_provider=tracing, skip_dep_check=True)
    try:
        ask(provider, sdk), ask(provider, sdk, stream=True)
    finally:
        instrumentor.uninstrument()
    assert billed(recorded) == [(100, 10)] * 2
    assert len(exporter.get_finished_spans()) == 2


def test_run_report_and_serve():
    command("run", "--", sys.executable, ROOT / "examples/hidden_calls/agent.py")
    [totals] = sql("SELECT count(*) AS calls, sum(cost_usd) AS usd FROM calls")
    assert totals["calls"] > 1
    assert totals["usd"] > 0
    assert "reask" in command("report").stdout
    assert "reask" in command("show").stdout
    command("report", "--html", "report.html")
    assert "<svg" in Path("report.html").read_text() or "plotly" in Path("report.html").read_text()
    command("catalog", "weigh", ROOT / "examples/catalog/tools.yaml")
    command("report", "--since", "7d")
    command("report", "--no-such-option", status=2)

    serve = [sys.executable, "-m", "turnmeter", "serve", "--port", "0"]
    with subprocess.Popen(serve, stderr=subprocess.PIPE, text=True) as server:
        try:
            line = server.stderr.readline()
            url = re.search(r"http://\S+:\d+", line)
            assert url, line + server.stderr.read()
            batch = json.dumps(spans.request(spans.chat())).encode()
            for body, kind in ((batch, "json"), (b"", "x-protobuf")):
                urlopen(Request(url[0] + "/v1/traces", body, {"content-type": f"application/{kind}"})).close()
            assert b"reask" in urlopen(url[0] + "/calls").read()
            assert b"turnmeter_calls_total" in urlopen(url[0] + "/metrics").read()
        finally:
            server.terminate()
    assert sql("SELECT count(*) AS calls FROM calls") == [{"calls": totals["calls"] + 1}]


def test_the_proxy(provider, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url + "/v1")
    program = f"import openai; list(openai.OpenAI(api_key='key').chat.completions.create(**{ASK}, stream=True))"
    command("run", "--proxy", "--", sys.executable, "-S", "-c", f"import sys; sys.path = {sys.path}; {program}")
    assert sql("SELECT count(*) AS calls FROM calls") == [{"calls": 1}]
