import asyncio
import os
import re
import subprocess
import sys
from pathlib import Path

import aiohttp
import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from support import planted
from support import turnmeter as command
from support.clients import ask, chat_body, openai_client
from support.events import values
from support.provider import HOLD, Raw
from support.spans import imported, sent_to, spans_in

import turnmeter
from turnmeter.recorder import live

tracer = TracerProvider().get_tracer("app")


@pytest.fixture
def backend(backend):
    yield backend
    stop_exporting()


def stop_exporting():
    os.environ.pop("TURNMETER_OTLP_ENDPOINT", None)
    live.configure()


def ids(span):
    return f"{span.context.trace_id:032x}", f"{span.context.span_id:016x}"


def place(span):
    return span["traceId"], span["parentSpanId"]


def work_in_a_trace(provider):
    with tracer.start_as_current_span("request") as outer, turnmeter.turn("answer"):
        with tracer.start_as_current_span("step"):
            ask(openai_client(provider))
        with turnmeter.turn("inner"):
            turnmeter.tool(len)("text")
    return outer


def assert_nested(spans, outer):
    named = {each["name"]: each for each in spans}
    answer, inner = named["invoke_workflow answer"], named["invoke_workflow inner"]
    assert place(answer) == ids(outer)
    assert place(named["chat gpt-4o-mini"]) == place(inner) == (ids(outer)[0], answer["spanId"])
    assert place(named["execute_tool len"]) == (ids(outer)[0], inner["spanId"])


def test_spans_nest_under_the_applications_trace_and_leave_its_provider_alone(backend, recorded, provider):
    before = trace.get_tracer_provider()
    outer = work_in_a_trace(provider)
    stop_exporting()
    assert_nested(spans_in(*sent_to(backend)), outer)
    assert trace.get_tracer_provider() is before
    assert imported(b"\n".join(sent_to(backend))).found == 4
    assert values("SELECT count(*) FROM calls") == [(1,)]


def test_a_later_export_nests_too_if_trace_ids_were_recorded(provider):
    Path("turnmeter.toml").write_text("[otlp]\nrecord_traces = true\n")
    turnmeter.install()
    try:
        outer = work_in_a_trace(provider)
    finally:
        turnmeter.uninstall()
        Path("turnmeter.toml").unlink()
        stop_exporting()
    assert_nested(spans_in(command("export", "-", "--format", "otlp").stdout), outer)


def test_a_call_nests_where_it_began_though_it_ends_elsewhere(backend, recorded, provider):
    provider.play(Raw([b"data: {}\n\n", 0.05, b"data: [DONE]\n\n"]))

    async def call():
        async with aiohttp.ClientSession() as session:
            with tracer.start_as_current_span("began") as began:
                response = await session.post(provider.url + "/v1/chat/completions", data=chat_body(stream=True))
            with tracer.start_as_current_span("ended"):
                await response.read()
        return began

    began = asyncio.run(call())
    stop_exporting()
    assert [place(each) for each in spans_in(*sent_to(backend))] == [ids(began)]


@pytest.mark.parametrize("reply", [Raw([b""], 500), Raw([HOLD])], ids=["failing", "hanging"])
def test_a_bad_back_end_costs_a_warning_and_no_record(backend, reply):
    backend.play(reply)
    program = "import turnmeter\nturnmeter.install()\nfor _ in range(9000): turnmeter.tool(len)('')"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert re.search(r"some events have not reached \S+;", done.stderr)
    assert values("SELECT count(*) FROM tool_runs") == [(9000,)]


def test_opentelemetrys_own_variables_start_nothing(backend, monkeypatch):
    monkeypatch.delenv("TURNMETER_OTLP_ENDPOINT")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", backend.url)
    program = """
import sys, threading, turnmeter
turnmeter.install()
turnmeter.tool(len)("")
print(threading.active_count(), [name for name in sys.modules if "opentelemetry" in name or "export.spans" in name])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "1 []\n"
    assert backend.requests == []


def test_no_content_leaves_live_or_in_any_export(backend):
    command("run", "--", sys.executable, planted.__file__)
    exports = [command("export", "-", "--format", kind).stdout for kind in ("otlp", "csv", "jsonl")]
    Path("out").mkdir()
    command("export", "out/calls.parquet")
    assert len(spans_in(*sent_to(backend))) > 25
    planted.assert_no_marker(f"{sent_to(backend)} {exports} {planted.stored_bytes(Path('out'))}")
