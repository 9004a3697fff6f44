import base64
import csv
import json
import os
from pathlib import Path

import duckdb
import pytest
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from support import turnmeter
from support.events import PRICES, call, event, failed, query, turn, write
from support.provider import Raw
from support.spans import ACCEPTED, chat, imported, receiver, request, sent_to, spans_in

from turnmeter.events.calls import Amendment, Catalog, DeclaredTool, Usage
from turnmeter.events.deliveries import Delivery, DeliveryUpdate
from turnmeter.events.turns import Breach, Gap, ToolRun

VIEWS = ["FROM calls ORDER BY event_id", "FROM turns ORDER BY turn_id", "FROM tool_runs"]


@pytest.fixture
def _stored():
    Path("turnmeter.toml").write_text(PRICES)
    cached = Usage(input_tokens=1000, output_tokens=20, cache_read_tokens=900, cache_write_1h_tokens=5)
    write(
        failed(0.123456, 429, labels={"tenant": "é'"}),
        call(1, cause="transport_retry", usage=cached, stream=True, first_token_ms=250.0, conversation_id="c"),
        call(2, None, turn_id="inner", turn_name="lookup", outer_turn_ids=("t1",), response_id="r1"),
        call(3, turn_id="t2", turn_name=None, inferred=True, agent="other", tool_calls=("search",)),
        call(4, turn_id=None, turn_name=None, embedding=True, cause=None),
        event(Amendment, 5, response_id="r1", usage=Usage(input_tokens=7, output_tokens=7)),
        event(Amendment, 6, response_id="polled", model="m", usage=Usage(input_tokens=9, output_tokens=9)),
        event(ToolRun, 1.6, turn_id="t1", tool="search", duration_ms=9.0, error_type="KeyError"),
        turn(duration_ms=3000.0),
    )
    imported(request(chat((55, 5), at=9)))


stored = pytest.mark.usefixtures("_stored")


@stored
def test_an_export_adds_nothing_to_its_store_and_gives_another_the_same_rows(tmp_path, monkeypatch):
    before = [query(view) for view in VIEWS]
    turnmeter("export", "traces.otlp.jsonl")
    assert vars(imported(Path("traces.otlp.jsonl").read_bytes())) == {"found": 9, "added": 0, "damaged": 0}
    here = dict(os.environ)
    monkeypatch.setenv("TURNMETER_DIR", str(tmp_path / "other"))
    with receiver() as (_, url):
        turnmeter("export", url, env=here)
    assert [query(view) for view in VIEWS] == before


@stored
def test_spans_follow_the_conventions_and_form_whole_trees():
    document = turnmeter("export", "-", "--format", "otlp").stdout
    spans = spans_in(document)
    known = {(each["traceId"], each["spanId"]) for each in spans}
    assert len(known) == len(spans) == 11
    assert {(each["traceId"], each["parentSpanId"]) for each in spans if each["parentSpanId"]} < known
    [retry] = [each for each in spans if each["attributes"].get("turnmeter.cause") == "transport_retry"]
    expected = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.usage.input_tokens": "1000",
        "gen_ai.usage.cache_read.input_tokens": "900",
        "gen_ai.response.time_to_first_chunk": 0.25,
        "gen_ai.conversation.id": None,
    }
    assert {key: retry["attributes"].get(key) for key in expected} == expected
    assert sorted(each["name"] for each in spans if each["status"]) == ["chat m", "execute_tool search"]

    def with_base64_ids(fields):
        return fields | {key: base64.b64encode(bytes.fromhex(fields[key])).decode() for key in fields if "Id" in key}

    parsed = ParseDict(json.loads(document, object_hook=with_base64_ids), ExportTraceServiceRequest())
    assert {(len(each.trace_id), len(each.span_id)) for each in parsed.resource_spans[0].scope_spans[0].spans} == {
        (16, 8)
    }


@stored
def test_the_standard_attributes_alone_give_the_same_tokens(tmp_path, monkeypatch):
    tokens = "SELECT count(*), sum(input_tokens), sum(output_tokens), sum(cache_read_tokens) FROM calls"
    before, document = query(tokens), turnmeter("export", "-", "--format", "otlp").stdout
    monkeypatch.setenv("TURNMETER_DIR", str(tmp_path / "other"))
    imported(document.replace("turnmeter.event", "removed").encode())
    assert query(tokens) == before


@stored
@pytest.mark.parametrize("name", ["calls.parquet", "it's [the] CALLS.CSV", "calls.jsonl"])
def test_tables_hold_the_selected_rows(name):
    turnmeter("export", name, "--agent", "other")
    readable = Path(name).rename("out" + Path(name).suffix.lower())
    rows = duckdb.execute(f"SELECT turn_id, input_tokens, round(cost_usd, 6) FROM '{readable}'").fetchall()
    assert rows == [("t2", 100, 0.2)]


@stored
def test_filters_and_tables_are_chosen():
    lines = turnmeter("export", "-", "--format", "jsonl", "--table", "turns").stdout.splitlines()
    assert [json.loads(line)["calls"] for line in lines] == [3, 1, 1, 1]
    assert json.loads(lines[0])["started_at"] == "2026-05-28T20:26:40.000000Z"
    spans = spans_in(turnmeter("export", "-", "--format", "otlp", "--agent", "other").stdout)
    assert [each["name"] for each in spans] == ["invoke_workflow", "chat m"]


def test_csv_cells_stay_text():
    names = ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "a;=1", "a\n=1", 'plain, "quoted" a-b']
    write(*(call(at, agent=name, labels={"k": name}, wait_ms=-1.0) for at, name in enumerate(names)))
    turnmeter("export", "calls.csv")
    with open("calls.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["agent"] for row in rows] == [*(f"'{name}" for name in names[:5]), "a;'=1", "a\n'=1", names[-1]]
    assert (json.loads(rows[0]["labels"]), rows[0]["wait_ms"]) == ({"k": "=1+1"}, "-1.0")


@stored
def test_a_failed_export_leaves_the_file_as_it_was():
    Path("calls.csv").write_text("earlier")
    assert "Nothing passes" in turnmeter("export", "calls.csv", "--model", "none", status=2).stderr
    assert Path("calls.csv").read_text() == "earlier"
    assert "does not exist" in turnmeter("export", "absent/calls.csv", status=2).stderr
    assert ".parquet" in turnmeter("export", "localhost:4318", status=2).stderr


@stored
def test_an_endpoint_is_tried_again_and_its_refusals_are_told(provider, monkeypatch):
    monkeypatch.setenv("TURNMETER_OTLP_HEADERS", "Authorization=Bearer%20secret")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-other=secret")
    provider.play(Raw([b""], 503), ACCEPTED)
    assert "11 spans" in turnmeter("export", provider.url).stderr
    first, second = sent_to(provider)
    [sent, _] = provider.requests
    assert (first, sent.path, sent.headers["authorization"]) == (second, "/v1/traces", "Bearer secret")
    assert "x-other" not in sent.headers
    provider.play(Raw([b'{"partialSuccess": {"rejectedSpans": "2"}}']))
    assert "rejected 2 of 11" in turnmeter("export", provider.url, status=2).stderr
    provider.play(Raw([b""], 302, {"location": provider.url + "/elsewhere"}))
    told = turnmeter("export", provider.url + "?key=secret", status=2).stderr
    assert ("answered 302" in told, "secret" in told, len(provider.requests)) == (True, False, 1)


def test_an_export_gives_another_store_every_kind_of_event(tmp_path, monkeypatch):
    tools = (DeclaredTool(name="search", chars=900),)
    write(
        event(Catalog, -9, catalog_id="c", tools=tools),
        call(catalog_id="c"),
        event(Breach, 1, turn_id="t1", limit="calls", allowed=1, stopped=True),
        event(Gap, 2, kind="lost", reason="disk_full", count=4),
        event(Delivery, 3, delivery_id="d", team="team", sender="a", recipient="b"),
        event(DeliveryUpdate, 4, delivery_id="d", state="shown"),
    )
    views = [f"FROM {name}" for name in ("catalog_events", "breach_events", "gap_events", "deliveries")]
    before = [query(view) for view in views]
    turnmeter("export", "traces.otlp.jsonl")
    monkeypatch.setenv("TURNMETER_DIR", str(tmp_path / "other"))
    imported(Path("traces.otlp.jsonl").read_bytes())
    assert [query(view) for view in views] == before
    assert all(before)
