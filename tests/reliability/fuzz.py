"""Fuzzes the parsers with atheris: `python tests/reliability/fuzz.py [--seconds 20] [TARGET...]`.

No input may crash, hang, cause an internal error, give an event that cannot be read back, or get a sentence written.
Random bytes are seldom JSON, so the fuzzer's bytes are read as choices: a sample, and what to change in it. A failing
input is saved in the working directory; `--replay FILE TARGET` runs it again.
"""

import argparse
import base64
import gzip
import io
import json
import os
import re
import subprocess
import sys
import tempfile
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

sys.path.insert(0, str(Path(__file__).parents[1]))

if __name__ == "__main__":
    import atheris

    atheris.instrument_imports(include=["turnmeter"]).__enter__()

import msgspec
import pytest
from billing import test_billed_things as billed_things
from google.protobuf import json_format
from importers.test_folders import LOGS
from recording import test_parsers as parsers
from recording.test_sockets import realtime_events
from support import ROOT, replies, spans, traffic
from support.planted import MARKER, text
from team.test_logs import LOG, as_json_lines
from tools.test_elevenlabs_import import conversation

from turnmeter.catalog import parsing, shapes
from turnmeter.errors import TurnmeterError
from turnmeter.events.lines import decode_line
from turnmeter.importers.reading import Reading
from turnmeter.otlp import outgoing, protobuf
from turnmeter.recorder import context, sockets
from turnmeter.recorder.budgets.links import unpack
from turnmeter.recorder.live import recorder, writer
from turnmeter.segments import encode_line
from turnmeter.store.imports import events_in
from turnmeter.wire.routes import find_route

SENTENCE = text("anywhere") + " at some length"  # a few words may be a name
ODD_VALUES = [SENTENCE, None, True, 0, -1, 0.5, 2**31, 2**63, 10**400, 1e308, "", "7", "nan", "1e999", "\ud800"]
ODD_VALUES += ["\0", [], {}, [None], [[]], [{}], [SENTENCE], {SENTENCE: SENTENCE}, float("inf")]
ODD_BYTES = [
    b"",
    b"\n",
    b"\r",
    b"\0",
    b"\xff",
    b'"',
    b"\\",
    b",",
    b"{",
    b"}",
    b"[" * 2000,
    b"9" * 5000,
    b"-",
    b"\\ud800",
]


class Choices:
    """Reads bytes as decisions. Once they run out, it changes nothing more."""

    def __init__(self, data):
        self.take = io.BytesIO(data).read

    def below(self, limit):
        return int.from_bytes(self.take(1 if limit <= 256 else 2)) % limit

    def one_of(self, options):
        return options[self.below(len(options))]

    def changed(self, value):
        """A JSON value with a few members replaced, dropped or swapped for others of its own."""
        holder = [json.loads(json.dumps(value))]
        for _ in range(self.below(4)):
            places = list(places_in(holder))
            parent, key = self.one_of(places)
            match self.below(4):
                case 2 if parent is not holder:
                    del parent[key]
                case 3:
                    other, other_key = self.one_of(places)
                    parent[key] = json.loads(json.dumps(other[other_key]))
                case _:
                    parent[key] = json.loads(json.dumps(self.one_of(ODD_VALUES)))
        return holder[0]

    def damaged(self, data):
        while self.below(4) == 3:
            at = self.below(len(data) + 1)
            put = self.one_of(ODD_BYTES) if self.below(2) else self.take(self.below(8))
            data = data[:at] + put + data[at + self.below(4) :]
        return data

    def body(self, data):
        """The same for bytes that are a JSON document, or hold one on some lines."""
        with suppress(ValueError, RecursionError):
            return self.damaged(json.dumps(self.changed(json.loads(data))).encode())
        lines = data.split(b"\n")
        if held := [number for number, line in enumerate(lines) if line.endswith(b"}")]:
            prefix, brace, rest = lines[number := self.one_of(held)].partition(b"{")
            with suppress(ValueError, RecursionError):
                lines[number] = prefix + json.dumps(self.changed(json.loads(brace + rest))).encode()
        return self.damaged(b"\n".join(lines))


def places_in(node):
    for key, child in node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ():
        yield node, key
        yield from places_in(child)


def check(event, private=True):
    """Names in a log are the user's own, and are stored as given."""
    line = encode_line(event)
    assert decode_line(line), line
    texts = [at[key] for at, key in places_in(json.loads(line)) if key != "model" and isinstance(at[key], str)]
    assert not private or not re.search(rf"{MARKER}\w* ", str(texts)), line  # a model may be called anything


@cache
def exchanges():
    """Our own, and the shorter public recordings if they are here."""
    found = [(path, json.dumps(sent).encode(), b"".join(chunks)) for path, sent, chunks, _ in parsers.CASES.values()]
    for each in replies.EXCHANGES.values():
        found.append((each.path, json.dumps(each.request).encode(), b"".join(each.raw().chunks)))
    for api, reply, _ in billed_things.CASES.values():
        path, sent, _ = replies.EXCHANGES[api]
        found.append((path, json.dumps(sent).encode(), json.dumps(reply).encode()))
    with suppress(pytest.skip.Exception):
        for each in traffic.exchanges():
            sent, reply = (each["request_body"] or "").encode(), (each.get("response_body") or "").encode()
            if each["method"] == "POST" and len(sent + reply) < 8000 and MARKER.encode() not in reply.upper():
                found.append((urlsplit(each["url"]).path, sent, reply))
    return found


def recording(target):
    def recorded(choose):
        if not writer.recording:
            writer.start(sink="logging")
            writer._append = lambda event: True
        with writer.listening(object, (events := []).append):
            try:
                target(choose)
            finally:
                recorder.wind_up()
        assert not writer._lost, "internal_error"
        for event in events:
            check(event)

    return recorded


@recording
def http(choose):
    path, sent, reply = choose.one_of(exchanges())
    for _ in range(1 + choose.below(3)):  # a later call may be taken for a repeat, or for the next step
        route = find_route("POST", path)
        if attempt := route and context.begin(route, "host", {}, choose.body(sent), None):
            body, encoding = choose.body(reply), choose.one_of([None] * 9 + ["gzip", "br", "zstd"])
            body = choose.damaged(gzip.compress(body, mtime=0)) if encoding == "gzip" else body
            attempt.respond(choose.one_of([200] * 5 + [400, 500]), {}, encoding)
            cut = choose.below(len(body) + 1)
            attempt.feed(body[:cut]), attempt.feed(body[cut:])
            choose.one_of([attempt.end, attempt.end, attempt.cancel])()


@recording
def websocket(choose):
    socket = sockets.open_socket("host", choose.one_of(["/realtime?model=m", "/responses"]))
    said = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text("prompt")}]}
    sent = [
        {"type": "session.update", "session": {"model": "m", "instructions": text("system"), "tools": [{"name": "f"}]}},
        {"type": "conversation.item.create", "item": said},
        {"type": "conversation.item.create", "item": {"type": "function_call_output", "call_id": "c", "output": "x"}},
        {"type": "response.create", "model": "m", "input": [said], "response": {"input": [said]}, "stream_id": "a"},
    ]
    for message in sent:
        socket.sending(choose.body(json.dumps(message).encode()))
    for message in [{**sent[0], "type": "session.updated"}, *realtime_events(1), *realtime_events(2)]:
        socket.received(choose.body(json.dumps(message).encode()))
    socket.closed()


def imported(data, private=True):
    file = io.BufferedReader(io.BytesIO(data))
    file.raw.name = "input"
    with suppress(TurnmeterError):
        for event in events_in(file):
            if event:
                check(event, private)


@cache
def span_samples():
    more = {"gen_ai.response.id": "r", "gen_ai.response.finish_reasons": "stop", "gen_ai.conversation.id": "c"}
    more |= {"server.address": "h", "gen_ai.usage.cache_read.input_tokens": 5, "error.type": "E"}
    others = [
        {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "f"},
        {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "a"},
        {"openinference.span.kind": "LLM", "llm.token_count.prompt": 9, "llm.cost.total": 0.1},
        {"mcp.method.name": "tools/call", "gen_ai.tool.name": "f"},
    ]
    failed = {
        "name": "step",
        "status": {"code": 2},
        "events": [{"name": "First Token Stream Event", "timeUnixNano": 1}],
    }
    made = [spans.chat(more=more), spans.chat(**failed), *(spans.span(each, **failed) for each in others)]
    return [spans.request(each) for each in made]


def otlp(choose):
    request = choose.changed(choose.one_of(span_samples()))
    data = json.dumps(request).encode()
    if choose.below(2):
        for parent, key in list(places_in(request)):
            if key in ("traceId", "spanId") and isinstance(parent[key], str):  # hex read as base64 is too long
                parent[key] = parent[key][-22:] + "==" if key == "traceId" else parent[key][-11:] + "="
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            data = json_format.ParseDict(request, protobuf.Request(), ignore_unknown_fields=True).SerializeToString()
    data = choose.damaged(data)
    imported(choose.damaged(gzip.compress(data, mtime=0)) if choose.below(4) == 3 else data)


def deliveries(choose):
    rows = [line.split(",") for line in LOG.splitlines()]
    for _ in range(choose.below(4)):
        row, odd = (
            choose.one_of(rows),
            choose.one_of([*ODD_VALUES, "0001-01-01T00:00+23:59", "1/2/99999", "25:61", "²"]),
        )
        row[choose.below(len(row))] = str(odd)
    table = "\n".join(map(",".join, rows)).encode(errors="surrogatepass")
    imported(choose.body(as_json_lines(LOG).encode()) if choose.below(2) else choose.damaged(table), private=False)


@cache
def own_lines():
    return b"".join(path.read_bytes() for path in ROOT.glob("tests/fixtures/*/segments/*")).splitlines()


def logs(choose):
    line = choose.body(choose.one_of(own_lines()))
    for _ in range(choose.below(3)):
        quoted = line.decode(errors="replace") + "\n"
        wrapped = choose.one_of([{"log": quoted, "stream": "stdout"}, {"level": "info", "message": quoted}])
        line = choose.one_of([json.dumps(wrapped, separators=",:").encode(), b"12:00 " + line, b'{"a":%b}' % line])
    imported(choose.damaged(line) + b"\n", private=False)


def own_spans(choose):
    """A span that we sent carries its event whole."""
    line = choose.one_of(own_lines())
    span = outgoing.span_of(decode_line(line))
    for attribute in span["attributes"]:
        if attribute["value"].get("stringValue", "").startswith('{"turnmeter"'):
            attribute["value"]["stringValue"] = choose.body(line).decode(errors="replace")
    imported(json.dumps(spans.request(choose.changed(span), scope="turnmeter")).encode(), private=False)


@cache
def agent_log_samples():
    return [(name, make().text().encode()) for name, make in LOGS.values()]


def agent_logs(choose):
    name, log = choose.one_of(agent_log_samples())
    for _ in range(1 + choose.below(3)):
        log = choose.body(log)
    with tempfile.TemporaryDirectory() as folder, suppress(TurnmeterError):
        (path := Path(folder, name)).parent.mkdir(parents=True)
        path.write_bytes(log)
        for event in filter(None, Reading(Path(folder), Path(folder, "data")).events()):
            check(event)


def links(choose):
    carried = choose.body(b'[[{"max_calls": 3, "max_usd": 0.5, "agent": "a*", "action": "answer"}, "0123abcd"]]')
    packed = choose.damaged(base64.urlsafe_b64encode(carried)).decode(errors="replace")
    assert all(budget.per == "turn" for budget, _ in unpack(packed))


def elevenlabs(choose):
    imported(choose.body(json.dumps(conversation()).encode()))


@cache
def catalog_samples():
    with_tools = [sent for _, sent, _ in exchanges() if b'"tools"' in sent]
    example = (ROOT / "examples/catalog/tools.yaml").read_bytes()
    return [example, msgspec.json.encode(parsing.parse(example, "a.yaml"))] * (1 + len(with_tools) // 2) + with_tools


def catalogs(choose):
    with suppress(TurnmeterError):
        name = choose.one_of(["a.json", "a.yaml"])
        shapes.read_tools(parsing.parse(choose.body(choose.one_of(catalog_samples())), name), name)


TARGETS = {"http": http, "websocket": websocket} | {
    target.__name__: target for target in (otlp, own_spans, deliveries, logs, agent_logs, links, elevenlabs, catalogs)
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("targets", nargs="*", default=list(TARGETS), help=" ".join(TARGETS))
    parser.add_argument("--seconds", type=int, default=20, help="for each target")
    parser.add_argument("--replay", type=Path)
    arguments = parser.parse_args()
    name, *others = arguments.targets
    if others:  # libFuzzer ends its process
        command = [sys.executable, __file__, f"--seconds={arguments.seconds}"]
        failed = [each for each in arguments.targets if subprocess.run([*command, each]).returncode]
        sys.exit(f"Failed: {' '.join(failed)}" if failed else 0)
    os.environ["TURNMETER_SETTINGS"] = ""
    TARGETS[name](Choices(arguments.replay.read_bytes() if arguments.replay else b""))
    if not arguments.replay:
        limits = [f"-max_total_time={arguments.seconds}", "-timeout=10", "-max_len=96", "-len_control=0"]
        output = [f"-artifact_prefix={name}-", "-verbosity=0", "-print_final_stats=1"]
        atheris.Setup([name, *limits, *output], lambda data: TARGETS[name](Choices(data)))
        atheris.Fuzz()


if __name__ == "__main__":
    main()
