"""OTLP spans for tests, a receiver to send them to, and a back end that keeps what it is sent."""

import gzip
import json
import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from support.events import T0, call, event, turn, values
from support.provider import Raw
from turnmeter.events.turns import ToolRun
from turnmeter.store.imports import import_file

TOTALS = "SELECT count(*), sum(input_tokens), sum(output_tokens) FROM calls"
ACCEPTED = Raw([b"{}"], 200, {"content-type": "application/json"})

_SERVE = """
import socket, sys, uvicorn
from starlette.applications import Starlette
from turnmeter.segments import data_directory
from turnmeter.server.traces import routes
config = uvicorn.Config(Starlette(routes=routes(data_directory())), log_level="error")
uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
"""
_ids = count(1)


def span(attributes, at=0.0, seconds=1.0, trace=1, parent=None, **fields):
    kinds = {str: "stringValue", bool: "boolValue", int: "intValue", float: "doubleValue"}
    return {
        "traceId": f"{trace:032x}",
        "spanId": f"{next(_ids):016x}",
        "parentSpanId": parent["spanId"] if parent else "",
        "startTimeUnixNano": str(int(T0) * 10**9 + round(at * 1e9)),
        "endTimeUnixNano": str(int(T0) * 10**9 + round((at + seconds) * 1e9)),
        "attributes": [{"key": key, "value": {kinds[type(value)]: value}} for key, value in attributes.items()],
        **fields,
    }


def chat(tokens=(100, 20), more=(), **fields):
    usage = zip(("gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens"), tokens or (), strict=False)
    return span({"gen_ai.operation.name": "chat", "gen_ai.request.model": "m", **dict(usage), **dict(more)}, **fields)


def request(*spans, scope="library"):
    resource = {"attributes": [{"key": "service.name", "value": {"stringValue": "shop"}}]}
    return {"resourceSpans": [{"resource": resource, "scopeSpans": [{"scope": {"name": scope}, "spans": spans}]}]}


def imported(content):
    Path("spans").write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    with open("spans", "rb") as file:
        return import_file(file)


def totals():
    return values(TOTALS)[0]


@contextmanager
def receiver(port=0, **environment):
    """The receiver in a process of its own, and its URL."""
    with socket.create_server(("127.0.0.1", port)) as listening:
        command = [sys.executable, "-c", _SERVE, str(listening.fileno())]
        with subprocess.Popen(command, pass_fds=[listening.fileno()], env=os.environ | environment) as process:
            try:
                yield process, f"http://127.0.0.1:{listening.getsockname()[1]}/v1/traces"
            finally:
                process.kill()


def spans_in(*documents):
    """With their attributes as a dictionary."""
    resources = (resource for document in documents for resource in json.loads(document)["resourceSpans"])
    found = [each for resource in resources for scope in resource["scopeSpans"] for each in scope["spans"]]
    return [
        each | {"attributes": {pair["key"]: next(iter(pair["value"].values())) for pair in each["attributes"]}}
        for each in found
    ]


def sent_to(backend):
    return [gzip.decompress(each.body) for each in backend.requests]


def sample():
    """Events in which each of the span fields is set, and matters."""
    told = {"source": "otlp", "cause": None, "turn_id": "traced", "trace_id": "a"}
    apart = {"turn_id": "echoed", "trace_id": "b"}
    return [
        call(-30, (71, 7), span_id="1", instrumentor="sdk", **told),
        call(-29.9, (72, 7), span_id="2", parent_span_id="1", instrumentor="sdk", **told),
        call(-20, (73, 7), span_id="3", instrumentor="framework", **told),
        call(-19.9, (73, 7), span_id="4", instrumentor="sdk", duration_ms=100.0, **told),
        event(ToolRun, -19, turn_id="traced", trace_id="a", span_id="5", tool="search", duration_ms=5.0),
        call(-10, (74, 1), span_id="6", response_id="streamed", instrumentor="sdk", **told),
        call(-10, (74, 7), span_id="7", response_id="streamed", instrumentor="sdk", **told),
        call(-9.9, (74, 7), span_id="8", instrumentor="gateway", duration_ms=100.0, **told | apart),
        turn(-10, span_id="9", **apart),
        call(-20.5, None, span_id="a", instrumentor="logfire.openai", **told),
        call(-19.95, (73, 7), span_id="b", instrumentor="logfire.openai", duration_ms=0.0, **told),
    ]
