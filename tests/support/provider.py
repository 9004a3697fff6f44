"""A scripted provider on loopback, and a reader for what was recorded."""

import json
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support import scenarios
from support.scenarios import Call, Fail, Request, Say

__all__ = ["HOLD", "Call", "Fail", "Provider", "Raw", "Say", "events", "sse"]

HOLD = object()  # among a reply's chunks: send nothing more until the test is over


@dataclass
class Raw:
    """A reply given in full. Each chunk is bytes to send, seconds to pause, HOLD, or an event to wait for."""

    chunks: list
    status: int = 200
    headers: dict = field(default_factory=lambda: {"content-type": "text/event-stream"})
    cut: bool = False  # drop the connection in place of ending the body
    delay: float = 0


def sse(*documents):
    """One chunk per event, named where the document has a type."""
    chunks = []
    for document in documents:
        name = f"event: {document['type']}\n" if isinstance(document, dict) and "type" in document else ""
        data = document if isinstance(document, str) else json.dumps(document, ensure_ascii=False)
        chunks.append(f"{name}data: {data}\n\n".encode())
    return chunks


def anthropic_events(message):
    [block] = message["content"]
    if block["type"] == "text":
        start, delta = {**block, "text": ""}, {"type": "text_delta", "text": block["text"]}
    else:
        start, delta = {**block, "input": {}}, {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
    opening = {**message, "content": [], "stop_reason": None, "usage": {**message["usage"], "output_tokens": 1}}
    return [
        {"type": "message_start", "message": opening},
        {"type": "content_block_start", "index": 0, "content_block": start},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": message["stop_reason"]}, "usage": message["usage"]},
        {"type": "message_stop"},
    ]


def responses_events(response):
    [item] = response["output"]
    where = {"item_id": item["id"], "output_index": 0, "content_index": 0, "logprobs": []}
    deltas = [
        {"type": "response.output_text.delta", "delta": part["text"], **where} for part in item.get("content", ())
    ]
    made = [
        {"type": "response.created", "response": {**response, "status": "in_progress", "output": [], "usage": None}},
        {"type": "response.output_item.added", "output_index": 0, "item": item},
        *deltas,
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": response},
    ]
    return [{**event, "sequence_number": number} for number, event in enumerate(made)]


def render(reply, n, request):
    if isinstance(reply, Raw):
        return reply
    status, headers, body = scenarios.render(reply, n, request)
    if status == 200 and request.json.get("stream") and not request.path.endswith("/chat/completions"):
        make = anthropic_events if request.path.endswith("/messages") else responses_events
        return Raw(sse(*make(json.loads(body))))
    return Raw([body], status, headers)


class Provider:
    """Answers from `script`, whose last reply repeats. A reply may be a function of the request."""

    def __init__(self):
        self.script = [Say("done")]
        self.requests = []
        self._lock = threading.Lock()
        self._over = threading.Event()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self._over.set()
        self._server.shutdown()
        self._server.server_close()

    def play(self, *script):
        self.script, self.requests = list(script), []

    def answer(self, request):
        with self._lock:
            self.requests.append(request)
            n = len(self.requests)
        reply = self.script[min(n, len(self.script)) - 1]
        return render(reply(request) if callable(reply) else reply, n, request)


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def handle_error(self, request, client_address):
        """Clients hang up on purpose."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        provider = self.server.provider
        headers = {name.lower(): value for name, value in self.headers.items()}
        reply = provider.answer(Request(self.path.partition("?")[0], headers, self._body()))
        time.sleep(reply.delay)
        self.send_response(reply.status)
        for name, value in {**reply.headers, "transfer-encoding": "chunked"}.items():
            self.send_header(name, value)
        self.end_headers()
        for chunk in reply.chunks:
            if isinstance(chunk, bytes):
                self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk) if chunk else b"")
            elif isinstance(chunk, float):
                time.sleep(chunk)
            else:
                (provider._over if chunk is HOLD else chunk).wait(60)
        self.close_connection = self.close_connection or reply.cut
        if not reply.cut:
            self.wfile.write(b"0\r\n\r\n")

    do_GET = do_POST

    def _body(self):
        if self.headers.get("transfer-encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        body = b""
        while chunk := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]:
            body += chunk
        return body

    def log_message(self, *arguments):
        pass


def events(directory, kind=None):
    """The events in a directory's segments, as they were written."""
    lines = [line for path in sorted(directory.glob("segments/*.jsonl")) for line in path.read_bytes().splitlines()]
    return sorted((event for event in map(json.loads, lines) if kind in (None, event["type"])), key=_start)


def _start(event):
    return event["started_at"]
