"""What the running program, rather than its requests, tells of where a turn begins and ends."""

import asyncio
import io
import json
import queue
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx2
import pytest
from flask import Flask
from support import turnmeter as cli
from support.events import values
from support.provider import Call, Fail, Say

import turnmeter


def user(text):
    return {"role": "user", "content": text}


@pytest.fixture
def ask(provider):
    def send(*messages):
        body = {"model": "gpt-4o", "messages": [user(each) if isinstance(each, str) else each for each in messages]}
        return client.post(provider.url + "/chat/completions", json=body).json().get("choices", [{}])[0].get("message")

    with httpx2.Client() as client:
        yield send


@pytest.fixture
def three_calls_a_turn(data_dir):
    (data_dir.parent / "turnmeter.toml").write_text("[[budgets]]\nmax_calls = 3\n")


def result(reply):
    return {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": "sunny"}


def system(text):
    return {"role": "system", "content": text}


@pytest.mark.parametrize(
    ("typed", "turns"), [("Output: a.txt", [["first"], ["first"]]), ("y", [["first", "tool_result"]])]
)
def test_a_typed_line_is_new_input_unless_it_only_confirms(provider, ask, recorded, monkeypatch, typed, turns):
    monkeypatch.setattr(sys, "stdin", io.StringIO(typed + "\n"))
    provider.play(Say("```bash\nls\n```"))
    reply = ask("List them")
    assert input() == typed
    ask("List them", reply, "Output: a.txt")
    assert recorded.turns() == turns


def test_each_line_of_piped_input_is_a_turn_whatever_it_looks_like(provider):
    program = f"""
import sys, urllib3
history = []
for line in sys.stdin:
    history.append({{"role": "user", "content": line}})
    reply = urllib3.request("POST", "{provider.url}/chat/completions", json={{"model": "m", "messages": history}})
    history.append(reply.json()["choices"][0]["message"])
    print(line, end="")
"""
    provider.play(Say("```bash\nls\n```"))
    lines = f"List them\nOutput: {'é' * 9000}\nExit code 1\nThat is not valid JSON"
    assert cli("run", "-q", "--max-calls", 1, "--", sys.executable, "-c", program, input=lines).stdout == lines
    assert values("SELECT calls FROM turns") == [(1,)] * 4


@pytest.mark.parametrize(("said", "turns"), [("That file is missing.", 2), ("I will look.\nLIST[docs]", 1)])
def test_output_from_a_file_or_list_is_new_input_after_a_reply_that_asks_for_none(provider, ask, recorded, said, turns):
    provider.play(Say(said))
    ask("Explain my logs", ask("Explain my logs"), "Output: no such file")
    assert len(recorded.turns()) == turns


@pytest.mark.parametrize("where", ["here", "pool", "task"])
def test_calls_made_in_a_tool_spend_from_the_turn_that_waits_for_it(provider, ask, three_calls_a_turn, recorded, where):
    def weather():
        for number in range(9):
            ask(system("forecaster"), f"Day {number}")

    provider.play(Call("weather", {}), Say("Sunny."))
    ask("Plan my week")
    with pytest.raises(turnmeter.BudgetExceeded), ThreadPoolExecutor(1) as pool:
        {
            "here": weather,
            "pool": lambda: pool.submit(weather).result(),
            "task": lambda: asyncio.run(asyncio.to_thread(weather)),
        }[where]()
    ask(system("forecaster"), "Another question")
    assert recorded.turns() == [["first"] * 3, ["first"]]


def test_a_marked_tool_is_timed_once_and_an_unmarked_one_is_estimated(provider, ask, recorded):
    provider.play(Call("get_weather", {}), Say("Inner."), Call("clock", {}), Say("Done."))
    first = ask("Plan")
    turnmeter.tool(name="weather")(lambda: ask("Unrelated words"))()
    second = ask("Plan", first, result(first))
    ask("Plan", first, result(first), second, result(second))
    assert len(recorded.turns()) == 1
    assert values("SELECT tool, estimated, duration_ms >= 0 FROM tool_runs ORDER BY started_at") == [
        ("weather", False, True),
        ("clock", True, True),
    ]


def test_a_stop_holds_when_a_library_starts_the_task_again(provider, ask, three_calls_a_turn, recorded, monkeypatch):
    (folder := Path("site-packages")).mkdir()
    (folder / "restarting.py").write_text("""
import httpx2
def run(url, task):
    for _ in range(3):
        messages = [{"role": "user", "content": task}]
        try:
            for _ in range(9):
                reply = httpx2.post(url, json={"model": "m", "messages": messages}).json()["choices"][0]["message"]
                messages += [reply, {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": "no"}]
        except Exception:
            pass
""")
    monkeypatch.syspath_prepend(folder.absolute())
    provider.play(Call("look", {}))
    for _ in range(2):
        __import__("restarting").run(provider.url + "/chat/completions", "Find it")
    assert [len(causes) for causes in recorded.turns()] == [3, 3]


def test_a_served_request_is_one_turn(ask, three_calls_a_turn, recorded):
    app = Flask("app")
    app.get("/")(lambda: str([ask(system(stage), "Hello") for stage in ("classify", "answer")]))
    assert [app.test_client().get("/").status_code for _ in range(3)] == [200] * 3
    assert recorded.turns() == [["first", "first"]] * 3


def test_a_failure_under_a_plain_http_server_is_not_the_next_users(provider, ask, recorded):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            ask("Hello"), ask("Hello")
            self.send_error(502)

    provider.play(Fail(500))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        for _ in range(2):
            httpx2.get(f"http://127.0.0.1:{server.server_port}")
        server.shutdown()
    assert recorded.turns() == [["first", "resend"]] * 2


def test_each_job_from_a_queue_is_new_input(provider, ask, recorded):
    provider.play(Fail(500))
    jobs = queue.Queue()
    for _ in range(2):
        jobs.put("Hello")
        ask(jobs.get())
    assert recorded.turns() == [["first"], ["first"]]


@pytest.mark.parametrize("marks_jobs", [False, True])
@pytest.mark.parametrize("requests_wait", [False, True])
def test_a_worker_that_one_request_starts_serves_the_others_on_their_own_budgets(
    ask, three_calls_a_turn, recorded, marks_jobs, requests_wait
):
    async def work():
        while True:
            text = await jobs.get()
            with turnmeter.turn("job") if marks_jobs else nullcontext():
                ask(text)
            jobs.task_done()

    async def request(number):
        with turnmeter.turn("request", tenant=number):
            workers[:] = workers or [asyncio.create_task(work())]
            jobs.put_nowait(f"Question {number}")
            if requests_wait:
                await asyncio.wait_for(jobs.join(), 30)

    async def main():
        await asyncio.gather(*map(request, range(6)))
        await asyncio.wait_for(jobs.join(), 30)

    jobs, workers = asyncio.Queue(), []
    asyncio.run(main())
    tenants = [(labels or {}).get("tenant") for labels in recorded.column("labels")]
    assert tenants == ([None] * 6 if marks_jobs and not requests_wait else list("012345"))


@pytest.mark.parametrize("overlaps", [False, True])
def test_a_job_that_schedules_its_next_run_does_not_nest_for_ever(ask, three_calls_a_turn, recorded, overlaps):
    @turnmeter.turn("tick")
    async def tick(left):
        await asyncio.sleep(0.001)
        ask(f"Run {left}")
        tasks.extend([asyncio.create_task(tick(left - 1))] if left else [])
        if overlaps:
            await asyncio.sleep(0)

    async def main():
        await tick(9)
        while tasks:
            await tasks.pop()

    tasks = []
    asyncio.run(main())
    assert [len(ids or ()) for ids in recorded.column("outer_turn_ids")] == ([0, 1] * 5 if overlaps else [0] * 10)


def test_greenlets_stay_in_the_turn_that_spawned_them(provider):
    program = f"""
from gevent import monkey; monkey.patch_all()
import gevent, urllib3, turnmeter
def ask(n): urllib3.request("POST", "{provider.url}/chat/completions", json={{"model": "m", "messages": []}})
with turnmeter.turn(max_calls=4):
    gevent.joinall([gevent.spawn(ask, n) for n in range(20)])
"""
    assert "BudgetExceeded" in cli("run", "--", sys.executable, "-c", program, status=1).stderr
    assert len(provider.requests) == 4


def test_a_turns_id_and_link_can_be_read_after_it(recorded):
    with turnmeter.turn("outer") as outer, turnmeter.turn("inner") as inner:
        during = inner.id, inner.link
    assert (inner.id, inner.link) == during == (recorded("turn")[1]["turn_id"], f"{outer.id}~{inner.id}")


def test_a_session_comes_from_the_label_or_else_from_any_conversation_of_the_turn(ask, recorded):
    history = []
    for number in range(2):
        with turnmeter.turn("chat"):
            ask(system("guard"), f"Is message {number} safe")
            history += [user(f"Message {number}"), ask(*history, f"Message {number}")]
        with turnmeter.turn("labelled", session="s-1"), turnmeter.turn("inner"):
            ask(f"Unrelated {number}")
    assert values("SELECT session_id = 's-1', turns, calls FROM sessions ORDER BY 1") == [(False, 2, 4), (True, 2, 2)]
    assert values("SELECT count(DISTINCT session_id), count(session_id) FROM turns") == [(2, 6)]


@pytest.mark.parametrize(
    ("options", "calls", "title"),
    [
        ({}, 2, "A budget of 1 token stopped 1 turn"),
        ({}, 1, "1 turn overshot a budget of 1 token"),
        ({"action": "alert"}, 2, "1 turn passed a budget of 1 token"),
    ],
)
def test_the_report_says_whether_a_turn_was_stopped_overshot_or_alerted(ask, recorded, options, calls, title):
    with suppress(turnmeter.BudgetExceeded), turnmeter.turn(max_tokens=1, **options):
        for number in range(calls):
            ask(f"Question {number}")
    findings = json.loads(cli("report", "--json").stdout)["findings"]
    assert [finding["title"] for finding in findings if finding["rule"] == "budget"] == [title]


def test_a_typed_answer_to_a_tools_question_is_new_input(provider, ask, recorded, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO("Two people\n"))
    provider.play(Call("ask_user", {}))
    reply = ask("Book a table")
    ask("Book a table", reply, result(reply) | {"content": input()})
    assert recorded.turns() == [["first"], ["first"]]


def test_agents_that_talk_inside_one_call_of_a_library_are_one_turn(provider, recorded, monkeypatch):
    (folder := Path("site-packages")).mkdir()
    (folder / "debating.py").write_text("""
import httpx2
def run(url, text):
    histories = [[{"role": "system", "content": name}] for name in ("for", "against")]
    for history in histories * 3:
        history.append({"role": "user", "content": text})
        history.append(httpx2.post(url, json={"model": "m", "messages": history}).json()["choices"][0]["message"])
        text = history[-1]["content"]
""")
    monkeypatch.syspath_prepend(folder.absolute())
    provider.play(lambda request: Say(f"Argument {len(provider.requests)}."))
    for topic in ("Tides", "Ferries"):
        __import__("debating").run(provider.url + "/chat/completions", topic)
    assert [len(causes) for causes in recorded.turns()] == [6, 6]
