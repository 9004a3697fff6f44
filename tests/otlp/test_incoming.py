import base64
import codecs
import gzip
import json
import random

import pytest
from google.protobuf.json_format import MessageToJson, ParseDict
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from support.events import values, write
from support.planted import assert_no_marker, stored_bytes, text
from support.spans import chat, imported, request, sample, span, totals

from turnmeter.events.lines import decode_line
from turnmeter.otlp.decoding import from_json
from turnmeter.otlp.names import ATTRIBUTES
from turnmeter.segments import encode_line
from turnmeter.store.imports.otlp import in_spans

RESPONSE = {"gen_ai.response.id": "msg_01XFDUDYJgAACzvnptvVoYEL"}


def as_message(each):
    ids = {key: base64.b64encode(bytes.fromhex(each[key])).decode() for key in ("traceId", "spanId")}
    return ParseDict(json.loads(json.dumps(request(each | ids))), ExportTraceServiceRequest())


def as_lines(spans, **options):
    return "".join(json.dumps(request(each), **options) + "\n" for each in spans).encode()


def as_frames(spans):
    return b"".join(len(each).to_bytes(4) + each for each in (as_message(s).SerializeToString() for s in spans))


FILES = {
    "one request": lambda spans: json.dumps(request(*spans)).encode(),
    "lines": as_lines,
    "indented": lambda spans: as_lines(spans, indent=2),
    "saved on Windows": lambda spans: codecs.BOM_UTF8 + as_lines(spans).replace(b"\n", b"\r\n\r\n"),
    "with a prompt cut inside an emoji": lambda spans: as_lines([s | {"name": "hi \ud83d"} for s in spans]),
    "with a prompt cut inside a character": lambda spans: as_lines([s | {"name": "~"} for s in spans]).replace(
        b"~", "é".encode()[:1]
    ),
    "with nulls for defaults": lambda spans: as_lines([s | dict.fromkeys(["name", "events", "status"]) for s in spans]),
    "gzipped": lambda spans: gzip.compress(as_lines(spans)),
    "protobuf": lambda spans: b"".join(as_message(each).SerializeToString() for each in spans),
    "protobuf's own JSON": lambda spans: "\n".join(MessageToJson(as_message(each)) for each in spans).encode(),
    "framed protobuf": as_frames,
    "gzipped frames": lambda spans: gzip.compress(as_frames(spans)),
}


@pytest.mark.parametrize("form", FILES)
def test_every_form_of_file_holds_the_same_events(form):
    spans = [chat(), chat(at=2)]
    assert vars(imported(FILES[form](spans))) == {"found": 2, "added": 2, "damaged": 0}
    assert imported(request(*spans)).added == 0
    assert totals() == (2, 200, 40)


@pytest.mark.parametrize("form", ["lines", "framed protobuf"])
def test_a_file_that_was_cut_short_gives_what_is_whole(form):
    assert vars(imported(FILES[form]([chat(), chat(at=2)])[:-20])) == {"found": 1, "added": 1, "damaged": 1}


@pytest.mark.parametrize("order", [1, -1])
def test_a_parent_and_its_child_count_once_whichever_comes_first(order):
    parent = chat(seconds=3)
    for each in [parent, chat(at=1, parent=parent)][::order]:
        imported(request(each))
    assert totals() == (1, 100, 20)


def test_each_attempt_under_a_wrapper_is_a_call_and_an_agents_total_is_not():
    agent = chat((200, 40), {"gen_ai.operation.name": "invoke_agent"}, seconds=9)
    wrapper = chat((200, 40), parent=agent, seconds=8)
    failed = chat(None, {"error.type": "429"}, parent=wrapper, at=1)
    imported(request(agent, wrapper, failed, chat(parent=wrapper, at=3), chat(parent=wrapper, at=5)))
    assert totals() == (3, 200, 40)
    assert values("SELECT turn_name, calls, duration_ms FROM turns") == [("shop", 3, 9000)]


def test_a_child_without_usage_gives_way_to_its_parent():
    parent = chat(seconds=3)
    imported(request(parent, chat(None, parent=parent, at=1)))
    assert totals() == (1, 100, 20)


def test_calls_that_are_only_alike_all_count():
    first, short_id = chat(seconds=9), {"gen_ai.response.id": "chatcmpl-7"}
    later_child = chat(parent=first, at=10)
    imported(request(first, later_child, chat(at=1), chat(more=short_id, trace=2), chat(more=short_id, trace=3)))
    imported(request(chat(at=20), chat((101, 20), at=1), scope="another"))
    assert totals() == (7, 701, 140)


def test_many_calls_at_once_under_two_instrumentors_count_once_each():
    rng = random.Random(1)
    times = [(rng.uniform(0, 5), rng.uniform(1, 5)) for _ in range(200)]
    imported(request(*(chat(at=at, seconds=took) for at, took in times), scope="framework"))
    imported(request(*(chat(at=at + 0.01, seconds=took - 0.02, trace=2) for at, took in times), scope="sdk"))
    assert totals() == (200, 20_000, 4000)


@pytest.mark.parametrize("shared", [{"more": RESPONSE}, {"spanId": "f" * 16}])
def test_of_the_snapshots_of_one_message_the_fullest_counts(shared):
    snapshots = request(*(chat((100, output), at=at, **shared) for at, output in enumerate((9, 9, 159))))
    imported(snapshots)
    assert imported(snapshots).added == 0
    assert totals() == (1, 100, 159)


@pytest.mark.parametrize("reported", [1000, 5])
def test_cached_input_counts_once_whether_or_not_the_sender_included_it(reported):
    cache = {"gen_ai.usage.cache_read.input_tokens": 900, "gen_ai.usage.cache_creation.input_tokens": 95}
    imported(request(chat((reported, 20), cache)))
    assert values("SELECT input_tokens, cache_read_tokens, cache_write_tokens FROM calls") == [(1000, 900, 95)]


def test_the_spans_of_a_framework_an_mcp_client_and_its_server_are_one_tool_run():
    tool, mcp = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "find"}, {"mcp.method.name": "tools/call"}
    outer = span(tool, seconds=3)
    client = span(mcp, name="MCP send tools/call find", parent=outer, seconds=2)
    imported(request(outer, client, span(tool | mcp, parent=client)))
    assert values("SELECT tool, duration_ms FROM tool_runs") == [("find", 3000)]


@pytest.mark.parametrize("ending", ["", "\ud83d"], ids=["whole", "cut inside an emoji"])
def test_text_in_names_and_in_allowed_attributes_stays_out(data_dir, ending):
    sentence = f"{text('value')} by someone{ending}"
    filled = {name: sentence for names in ATTRIBUTES.values() for name in names}
    failure = {"status": {"code": 2, "message": sentence}, "events": [span(filled, name="exception")]}
    kinds = [{"gen_ai.operation.name": each} for each in ("chat", "execute_tool", "invoke_agent")]
    kinds.append({"mcp.method.name": "tools/call"})
    spans = [span(each, name=f"tools/call {sentence}", **failure) for kind in kinds for each in (kind, filled | kind)]
    assert imported(request(*spans, scope=sentence)).added == 8
    assert_no_marker(stored_bytes(data_dir))


@given(
    st.dictionaries(
        st.sampled_from([name for names in ATTRIBUTES.values() for name in names if name != "turnmeter.event"]),
        st.text() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats(allow_nan=False, allow_infinity=False),
    )
)
def test_any_values_give_an_event_that_reads_back(attributes):
    [event] = in_spans(from_json(json.dumps(request(span(attributes | {"gen_ai.operation.name": "chat"}))).encode()))
    assert decode_line(encode_line(event)) == event


@pytest.mark.parametrize("field", [None, "trace_id", "span_id", "parent_span_id", "instrumentor"])
def test_each_span_field_is_needed_to_count_a_call_once(field):
    write(*(replace(each, **{field: None} if field else {}) for each in sample()))
    assert (totals() == (3, 219, 21)) == (field is None)


@pytest.mark.parametrize(("seconds", "first_token_ms"), [(0.25, 250), (250, None)])
def test_a_first_token_after_the_spans_end_is_unknown(seconds, first_token_ms):
    imported(request(chat((100, 20), {"gen_ai.response.time_to_first_chunk": seconds}, seconds=1)))
    assert values("SELECT first_token_ms FROM calls") == [(first_token_ms,)]
