"""A scripted stand-in for OpenAI Realtime on loopback. Any audio that is not silence is a whole utterance."""

import base64
import json
import threading
import time
from contextlib import contextmanager, suppress
from itertools import count

from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from support.planted import text
from support.scenarios import Call

SILENCE_MS = 200
_SPEECH = base64.b64encode(b"\x10" * 4800).decode()
_ids = count(1)


@contextmanager
def realtime(*script):
    """Gives the base URL, and the replies that have been sent. The script's last reply repeats."""
    sent = []

    def next_reply():
        sent.append(script[min(len(sent), len(script) - 1)])
        return sent[-1]

    with serve(lambda socket: _Session(socket, next_reply).run(), "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"ws://127.0.0.1:{server.socket.getsockname()[1]}/v1", sent


class _Session:
    def __init__(self, socket, next_reply):
        self.socket, self.next_reply = socket, next_reply
        self.detection = {"type": "server_vad", "silence_duration_ms": SILENCE_MS}
        self.speaking = False

    def send(self, kind, **fields):
        self.socket.send(json.dumps({"type": kind, "event_id": f"event_{next(_ids)}", **fields}))

    def run(self):
        with suppress(ConnectionClosed):
            self.describe("session.created")
            for event in map(json.loads, self.socket):
                self.take(event)

    def describe(self, kind):
        self.send(kind, session={"type": "realtime", "audio": {"input": {"turn_detection": self.detection}}})

    def take(self, event):
        match event["type"]:
            case "session.update":
                if event["session"].get("audio", {}).get("input", {}).get("turn_detection", True) is None:
                    self.detection = None
                self.describe("session.updated")
            case "conversation.item.create":
                self.send("conversation.item.added", item=event["item"], previous_item_id=None)
            case "response.create":
                self.respond((event.get("response") or {}).get("metadata"))
            case "input_audio_buffer.append" if self.detection:
                was_speaking, self.speaking = self.speaking, any(base64.b64decode(event["audio"]))
                if self.speaking and not was_speaking:
                    self.send("input_audio_buffer.speech_started", audio_start_ms=0, item_id="heard")
                elif was_speaking and not self.speaking:
                    time.sleep(SILENCE_MS / 1000)
                    self.send("input_audio_buffer.speech_stopped", audio_end_ms=0, item_id="heard")
                    self.respond(None)

    def respond(self, metadata):
        reply, n = self.next_reply(), next(_ids)
        response = {"id": f"resp_{n}", "metadata": metadata}
        where = {"response_id": response["id"], "output_index": 0}
        item = {"id": f"item_{n}", "type": "message", "role": "assistant", "content": []}
        if isinstance(reply, Call):
            call = {"call_id": f"call_{n}", "name": reply.name, "arguments": json.dumps(reply.arguments)}
            item = {"id": item["id"], "type": "function_call", **call}
        self.send("response.created", response=response | {"status": "in_progress"})
        self.send("response.output_item.added", item=item, **where)
        self.send("conversation.item.added", item=item, previous_item_id=None)
        if isinstance(reply, Call):
            self.send("response.function_call_arguments.done", item_id=item["id"], **call, **where)
        else:
            for kind, delta in (("audio_transcript", text("reply")), ("audio", _SPEECH), ("audio", _SPEECH)):
                self.send(f"response.output_{kind}.delta", item_id=item["id"], content_index=0, delta=delta, **where)
        self.send("response.output_item.done", item=item, **where)
        usage = {"total_tokens": 110, "input_tokens": 100, "output_tokens": 10}
        self.send("response.done", response=response | {"status": "completed", "output": [item], "usage": usage})
