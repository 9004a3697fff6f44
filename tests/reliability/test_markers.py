"""The planted marker, for the ways in and out that have no such test elsewhere."""

import asyncio
import json
import subprocess
import sys
import threading
from pathlib import Path

import openai
import pytest
from support import planted, scenarios, turnmeter
from support.clients import SENDERS, chat_body, openai_client
from support.events import call, write
from support.planted import MARKER, assert_no_marker, stored_bytes, text
from support.provider import Call, Provider, Raw, Say, sse
from websockets.sync.client import connect
from websockets.sync.server import serve

PLANTING_TEST = """
import pytest
from support.planted import plant
from support.provider import Provider

@pytest.mark.turn_budget(max_calls=100)
def test_it():
    with Provider() as provider:
        plant(provider)
"""
ERROR = {"message": text("error"), "type": text("type"), "code": text("code"), "status": text("status")}
PART = {"text": text("text")}
MESSAGE = {"role": "user", "content": text("prompt")}
USE = {"name": text("made_up_tool"), "input": {"q": text("input")}, "args": PART, "arguments": PART}
OTHER_APIS = {
    "/v1beta/models/m:generateContent": (
        {"contents": [{"parts": [PART]}], "systemInstruction": {"parts": [PART]}},
        {"candidates": [{"content": {"parts": [PART, {"functionCall": USE}]}, "finishReason": text("stop")}]},
    ),
    "/v1beta/interactions": (
        {"model": "m", "input": text("prompt")},
        {"id": text("id"), "status": text("stop"), "steps": [{"type": "function_call", **USE}]},
    ),
    "/model/m/converse": (
        {"messages": [{"role": "user", "content": [PART]}], "system": [PART]},
        {"output": {"message": {"content": [PART, {"toolUse": USE}]}}, "stopReason": text("stop")},
    ),
    "/model/m/invoke": ({"prompt": text("prompt")}, {"generation": text("reply"), "stop_reason": text("stop")}),
    "/api/chat": (
        {"model": "m", "messages": [MESSAGE], "stream": False},
        {"message": {**MESSAGE, "tool_calls": [{"function": USE}]}, "done": True, "done_reason": text("stop")},
    ),
    "/v1/completions": (
        {"model": "m", "prompt": text("prompt")},
        {"choices": [{**PART, "finish_reason": text("stop")}]},
    ),
    "/v1/embeddings": ({"model": "m", "input": text("input")}, {"id": text("id"), "usage": {"prompt_tokens": 1}}),
}


@pytest.mark.parametrize("path", OTHER_APIS)
def test_the_other_apis(provider, recorded, data_dir, caplog, path):
    sent, reply = OTHER_APIS[path]
    for document, status in ((reply, 200), ({"error": ERROR, **ERROR}, 400)):
        provider.play(Raw([json.dumps(document).encode()], status, {"x-amzn-errortype": text("header")}))
        SENDERS["urllib3"](provider.url + path, json.dumps(sent).encode())
    assert recorded.column("status") == [200, 400]
    assert_no_marker(stored_bytes(data_dir) + caplog.text)


@pytest.mark.parametrize("library", SENDERS)
def test_each_http_library_when_it_raises(provider, recorded, data_dir, caplog, library):
    provider.play(Raw(sse({"choices": [{"delta": {"content": text("reply")}}]}), cut=True))
    url = f"{provider.url}/{MARKER}_path/chat/completions?key={MARKER}_key"
    with pytest.raises(Exception):  # noqa: B017, PT011 (each library has its own)
        SENDERS[library](url, chat_body(text("prompt"), stream=True))
    assert recorded.column("outcome") == ["error"]
    assert_no_marker(stored_bytes(data_dir) + caplog.text)


@pytest.mark.parametrize("path", ["responses", "realtime"])
def test_websockets(recorded, data_dir, caplog, path):
    item = {"type": "message", "role": "user", "content": [{"type": "input_text", **PART}]}
    session = {"instructions": text("system"), "tools": [{"name": "f", "description": text("description")}]}
    output = [
        item,
        {"type": "function_call", "name": text("made_up_tool"), "call_id": text("id"), "arguments": text("a")},
    ]
    response = {"id": text("id"), "status": text("status"), "status_details": {"reason": text("why"), "error": ERROR}}
    replies = [
        {"type": "response.created", "response": response},
        {"type": "response.output_text.delta", "delta": text("reply")},
        {
            "type": "response.done" if path == "realtime" else "response.completed",
            "response": response | {"output": output},
        },
    ]

    def answer(socket):
        for number, _ in enumerate(message for message in socket if "response.create" in message):
            for reply in [{"type": "error", "error": ERROR}] if number else replies:
                socket.send(json.dumps(reply))

    with serve(answer, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with connect(f"ws://127.0.0.1:{server.socket.getsockname()[1]}/{MARKER}/{path}?key={MARKER}") as socket:
            socket.send(json.dumps({"type": "session.update", "session": session}))
            socket.send(json.dumps({"type": "conversation.item.create", "item": item}))
            for expected in (3, 1):
                socket.send(json.dumps({"type": "response.create", "model": "m", "input": [item], **session}))
                assert all(MARKER in socket.recv() for _ in range(expected))
    assert len(recorded()) == 2
    assert_no_marker(stored_bytes(data_dir) + caplog.text)


def test_frameworks_with_a_failing_tool_and_a_rejected_answer(provider, recorded, data_dir, caplog):
    import agents
    import instructor
    import pydantic_ai
    from support.stacks import openai_agent

    def lookup(query: str) -> str:
        """PLANTED_description was said."""
        raise pydantic_ai.ModelRetry(text("exception"))

    asked, wrong = Call("lookup", {"query": text("arguments")}), {"name": text("name"), f"{MARKER}_key": text("value")}
    provider.play(asked, Say(text("reply")))
    model = scenarios.pydantic_ai_model(provider.url)
    asyncio.run(pydantic_ai.Agent(model, instructions=text("system"), tools=[lookup]).run(text("prompt")))
    provider.play(asked, Say(text("reply")))
    agent = openai_agent(openai_client(provider, openai.AsyncOpenAI), tools=[agents.function_tool(lookup)])
    asyncio.run(agents.Runner.run(agent, text("prompt")))
    provider.play(Call("Person", wrong), Call("Person", scenarios.VALID))
    client = instructor.from_openai(openai_client(provider))
    client.create(model="m", messages=[dict(MESSAGE)], response_model=scenarios.person_model())
    assert (len(recorded()), len(recorded("tool_run"))) == (6, 2)
    ours = [each.getMessage() for each in caplog.records if each.name.startswith("turnmeter")]
    assert_no_marker(stored_bytes(data_dir) + str(ours))


def test_alerts_the_webhook_and_the_remaining_commands(data_dir, monkeypatch):
    write(call(run_id="earlier"))
    Path("turnmeter.toml").write_text("[alerts]\ninterval_seconds = 0")
    with Provider() as webhook:
        webhook.play(Raw([text("refusal").encode()], 500))
        monkeypatch.setenv("TURNMETER_WEBHOOK_URL", f"{webhook.url}/{MARKER}_secret")
        done = [turnmeter("run", "--max-calls", 1, "--alert-only", "--", sys.executable, planted.__file__)]
    posted = [request.json for request in webhook.requests]
    assert {"budget_calls", "loop"} <= {each["alert"]["rule"] for each in posted}
    assert "[alert_failed]" in done[0].stderr
    done += [turnmeter("check", "--max-calls", 1, *format, status=1) for format in ([], ["--json"])]
    done += [turnmeter("compare", "latest", "previous", *format) for format in ([], ["--json"], ["--markdown"])]
    done += [turnmeter(command, *format) for command in ("turns", "sessions") for format in ([], ["--json"])]
    session = json.loads(done[-1].stdout)["tables"]["sessions"]["rows"][0]["session_id"]
    done += [turnmeter("show", session, *format) for format in ([], ["--json"])]
    done += [turnmeter("report", "--by", "session", "--by", "week")]
    assert any((data_dir / "cache").glob("*.call_facts"))
    done += [turnmeter("prune", "--older-than", "1d"), turnmeter("report", "tools", "stops", "cache")]
    assert_no_marker(str(posted) + "".join(each.stdout + each.stderr for each in done) + stored_bytes(data_dir))


def test_wide_budgets_and_the_commands_that_read_them(data_dir):
    Path("turnmeter.toml").write_text('[[budgets]]\nper = "session"\nmax_usd = 1e-9\naction = "alert"')
    limit = "--max-calls", 30, "--per", "all", "--window", "day", "--alert-only"
    done = [turnmeter("run", *limit, "--", sys.executable, planted.__file__)]
    done += [turnmeter("budgets", *format) for format in ([], ["--json"])]
    assert {row["per"] for row in json.loads(done[-1].stdout)["tables"]["budgets"]["rows"]} == {"all", "session"}
    done += [turnmeter("statement", "--by", "session", *format) for format in ([], ["--json"], ["--csv"])]
    done += [turnmeter("report", "stops"), turnmeter("sql", "--json", "FROM breaches WHERE scope IS NOT NULL")]
    assert "session" in done[-1].stdout
    assert_no_marker("".join(each.stdout + each.stderr for each in done) + stored_bytes(data_dir))


def test_the_pytest_plugin(data_dir, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(planted.__file__).parents[1]))
    Path("test_it.py").write_text(PLANTING_TEST)
    command = [sys.executable, "-m", "pytest", "-p", "no:langsmith_plugin", "--turnmeter"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "1 passed" in done.stdout
    assert "test_it.py::test_it" in done.stdout.partition("= turnmeter =")[2]
    assert_no_marker(done.stdout + done.stderr + stored_bytes(data_dir))
