"""A caller's wait on a bare Realtime socket. The server says what it is told to, so the test sets every delay."""

import json
import threading
import time
from itertools import count

import pytest
from support.planted import assert_no_marker, stored_bytes, text
from websockets.sync.client import connect
from websockets.sync.server import serve

import turnmeter

PAUSE_MS, ROUNDING_MS = 40, 1
SERVER_VAD = {"type": "server_vad", "silence_duration_ms": 500}
RESULT = {"type": "function_call_output", "call_id": "c", "output": text("result")}
ASKS_FOR_TOOL = [{"type": "function_call", "name": "weather", "call_id": "c", "arguments": text("arguments")}]


class Line:
    def __init__(self, socket):
        self.socket, self.numbers = socket, count()

    def send(self, kind, **fields):
        self.socket.send(json.dumps({"type": kind, **fields}))

    def receive(self, kind, **fields):
        self.send("echo", event={"type": kind, **fields})
        self.socket.recv()

    def speak(self):
        self.receive("input_audio_buffer.speech_started")
        self.receive("input_audio_buffer.speech_stopped")

    def respond(self, *deltas, output=(), status="completed"):
        response = {"id": f"resp_{next(self.numbers)}"}
        self.receive("response.created", response=response)
        for kind in deltas or [None]:
            pause()
            if kind:
                self.receive(f"response.{kind}.delta", response_id=response["id"], delta=text("reply"))
        self.receive("response.done", response=response | {"status": status, "output": output})


def pause():
    time.sleep(PAUSE_MS / 1000)


@pytest.fixture
def line(recorded):
    def echo(socket):
        for message in map(json.loads, socket):
            if message["type"] == "echo":
                socket.send(json.dumps(message["event"]))

    with serve(echo, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with connect(f"ws://127.0.0.1:{server.socket.getsockname()[1]}/v1/realtime?model=gpt-realtime") as socket:
            yield Line(socket)
    assert_no_marker(stored_bytes(recorded.directory))


@pytest.mark.parametrize(
    ("session", "audio", "silence_ms"),
    [
        ({"audio": {"input": {"turn_detection": SERVER_VAD}}}, "output_audio", 500),
        ({"turn_detection": SERVER_VAD}, "audio", 500),
        ({"audio": {"input": {"turn_detection": {"type": "semantic_vad"}}}}, "output_audio", None),
        ({"audio": text("odd")}, "output_audio", None),
    ],
)
def test_the_wait_runs_from_the_silence_to_the_first_audio_and_not_its_transcript(
    line, recorded, session, audio, silence_ms
):
    line.receive("session.created", session=session)
    started = time.monotonic()
    line.speak()
    line.respond("output_audio_transcript", audio, audio)
    most_ms = (time.monotonic() - started) * 1000 - PAUSE_MS
    [wait] = recorded("voice_latency")
    assert wait.get("end_of_turn_ms") == (silence_ms and pytest.approx(silence_ms, abs=ROUNDING_MS))
    assert wait.get("from_detection", False) == (silence_ms is None)
    assert 2 * PAUSE_MS - ROUNDING_MS <= wait["model_ms"] <= most_ms
    assert wait["duration_ms"] == pytest.approx(wait["model_ms"] + (silence_ms or 0), abs=ROUNDING_MS)
    assert [wait["turn_id"]] == recorded.column("turn_id")


def test_a_manual_commit_with_a_tool_call_in_between_is_one_wait(line, recorded):
    line.send("input_audio_buffer.commit")
    pause()
    line.send("response.create")
    line.respond(output=ASKS_FOR_TOOL)
    pause()
    line.send("conversation.item.create", item=RESULT)
    line.send("response.create")
    line.respond("output_audio")
    [wait] = recorded("voice_latency")
    assert recorded.turns() == [["first", "tool_result"]]
    assert (wait["from_detection"], "end_of_turn_ms" in wait) == (True, False)
    assert wait["model_ms"] >= 2 * PAUSE_MS - ROUNDING_MS
    assert wait["tools_ms"] >= PAUSE_MS - ROUNDING_MS
    assert wait["duration_ms"] - wait["model_ms"] - wait["tools_ms"] >= PAUSE_MS - ROUNDING_MS


def test_only_speech_that_is_answered_aloud_has_a_wait(line, recorded):
    line.send("response.create")  # a greeting
    line.respond("output_audio")
    line.speak()
    line.respond("output_text")
    line.send("conversation.item.create", item={"type": "message", "role": "user", "content": text("typed")})
    line.send("response.create")
    line.respond("output_audio")
    assert (len(recorded.turns()), recorded("voice_latency")) == (3, [])


@pytest.mark.parametrize("during", ["model", "tool"])
def test_a_caller_who_cuts_in_begins_a_new_turn_and_a_new_wait(line, recorded, during):
    line.speak()
    if during == "model":
        line.respond(status="cancelled")
    else:
        line.respond(output=ASKS_FOR_TOOL)
        line.send("conversation.item.create", item=RESULT)
    started = time.monotonic()
    line.speak()
    line.respond("output_audio")
    [wait] = recorded("voice_latency")
    assert wait["duration_ms"] <= (time.monotonic() - started) * 1000
    assert recorded.turns() == [["first"], ["first"]]
    assert wait["turn_id"] == recorded.column("turn_id")[-1]
    assert len(set(recorded.column("session_id"))) == 1


def test_the_wait_is_in_a_marked_turn(line, recorded):
    with turnmeter.turn("call"):
        line.speak()
        line.respond("output_audio")
    assert recorded.column("turn_name", "voice_latency") == ["call"]
