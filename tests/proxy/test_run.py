"""`turnmeter run --proxy`, with the official Node SDK."""

import json
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from support import sql, turnmeter
from support.planted import MARKER, assert_no_marker, stored_bytes
from support.provider import Call, Fail, Say
from support.proxy import BASE_URLS, loopback_environment

from turnmeter.proxy.upstreams import Upstream, program_upstreams

HERE = Path(__file__).parent


@pytest.fixture
def node(provider):
    if not (shutil.which("node") and (HERE / "node_modules/openai").is_dir()):
        missing = pytest.fail if os.environ.get("CI") else pytest.skip
        missing("needs Node and its openai SDK: npm install --prefix tests/proxy --no-package-lock")

    def run(*questions, options=(), status=0, **variables):
        env = loopback_environment(provider.url, **variables)
        return turnmeter(
            "run", "--proxy", *options, "--", "node", HERE / "agent.js", *questions, env=env, status=status
        )

    return run


def turns():
    query = (
        "SELECT list(cause || ' ' || status ORDER BY n) AS calls FROM calls GROUP BY turn_id ORDER BY min(started_at)"
    )
    return [row["calls"] for row in sql(query)]


def test_two_rate_limits_and_an_answer_are_one_turn_of_three_calls(provider, node):
    provider.play(Fail(429), Fail(429), Say("done"))
    done = node("hello")
    assert done.stdout == "done\n"
    assert "3 calls" in done.stderr
    assert turns() == [["first 429", "transport_retry 429", "transport_retry 200"]]
    assert sql("SELECT DISTINCT layer FROM calls WHERE n > 1") == [{"layer": "openai"}]


@pytest.mark.parametrize("stream", ["", "1"])
def test_a_tool_loop_is_one_turn(provider, node, stream):
    provider.play(Call("lookup", {"q": 1}), Call("lookup", {"q": 2}), Say("done"))
    node("hello", STREAM=stream)
    assert turns() == [["first 200", "tool_result 200", "tool_result 200"]]


def test_identical_questions_side_by_side_are_separate_turns(provider, node):
    provider.play(lambda request: Say("done") if len(request.json["messages"]) > 1 else Call("lookup", {}))
    node(*["hello"] * 20)
    assert turns() == [["first 200", "tool_result 200"]] * 20


def test_identical_questions_that_all_fail_at_first_keep_their_count(provider, node):
    all_sent = threading.Barrier(20, timeout=30)  # one that left after another had failed would read as a resend

    def reply(request):
        if request.sdk_retries:
            return Say("done")
        all_sent.wait()
        return Fail(429)

    provider.play(reply)
    node(*["hello"] * 20)
    assert turns() == [["first 429", "transport_retry 200"]] * 20


def test_a_budget_stops_a_runaway_loop(provider, node):
    provider.play(Call("lookup", {}))
    done = node("hello", options=["--max-calls", "4"], status=3)
    assert done.stdout == "BadRequestError 400 budget_exceeded\n"
    assert "stopped 1 turn" in done.stderr or "stopped by" in done.stderr
    assert len(provider.requests) == len(turns()[0]) == 4


def test_a_python_program_counts_once_and_its_url_keeps_its_path_and_secrets(provider, data_dir):
    program = "import openai; openai.OpenAI().responses.create(model='m', input='hi')"
    url = provider.url.replace("//", f"//me:{MARKER}@")
    env = loopback_environment(provider.url, OPENAI_BASE_URL=f"{url}/{MARKER}/v1")
    done = turnmeter("run", "--proxy", "--", sys.executable, "-c", program, env=env)
    assert [request.path for request in provider.requests] == [f"/{MARKER}/v1/responses"]
    assert sql("SELECT source, proxy_event_id IS NOT NULL AS proxied FROM calls") == [
        {"source": "hooks", "proxied": True}
    ]
    assert_no_marker(done.stderr + stored_bytes(data_dir))


def test_a_program_that_makes_no_call_is_told_why_and_keeps_its_status(provider):
    program = "import json, os; print(json.dumps(dict(os.environ))); exit(7)"
    env = loopback_environment(provider.url, http_proxy=provider.url, no_proxy="intranet")
    done = turnmeter("run", "--proxy", "--", sys.executable, "-c", program, env=env, status=7)
    seen = json.loads(done.stdout)
    assert all(seen[name].startswith("http://127.0.0.1:") and seen[name] != env[name] for name in BASE_URLS)
    assert seen["no_proxy"] == "intranet,127.0.0.1"
    assert "reached the proxy" in " ".join(done.stderr.split())


def test_without_its_extra_the_proxy_says_what_to_install(provider):
    program = "import sys; sys.modules['aiohttp'] = None; from turnmeter.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", program, "proxy", "--upstream", provider.url], capture_output=True)
    assert (done.returncode, b"pip install aiohttp" in done.stderr) == (2, True)


def planned(environment):
    """Nothing is served or sent."""
    upstreams, notes = program_upstreams(environment)
    return {name: upstream.origin for name, upstream in upstreams.items()}, notes


def test_a_public_url_is_supplied_only_where_nothing_names_another():
    assert planned({"OPENAI_BASE_URL": ""})[0]["OPENAI_BASE_URL"] == "https://api.openai.com"
    Path(".env").write_bytes(
        b"\xef\xbb\xbfexport ANTHROPIC_BASE_URL = 'http://127.0.0.1:1'\r\n# GOOGLE_GEMINI_BASE_URL=x"
    )
    Path(".env.example").write_text("GOOGLE_GEMINI_BASE_URL=x")
    assert planned({"OPENAI_API_BASE": "http://127.0.0.1:2/v1"}) == (
        {
            "OPENAI_API_BASE": "http://127.0.0.1:2",
            "GOOGLE_GEMINI_BASE_URL": "https://generativelanguage.googleapis.com",
        },
        ["ANTHROPIC_BASE_URL is set in .env; export it, or its calls will bypass the proxy"],
    )


@pytest.mark.parametrize(
    ("url", "setting"),
    [
        ("https://api.openai.com", "OPENAI_BASE_URL=http://127.0.0.1:9/v1"),
        (" HTTPS://API.openai.com/v1 ", "OPENAI_BASE_URL=http://127.0.0.1:9/v1"),
        ("https://api.anthropic.com/", "ANTHROPIC_BASE_URL=http://127.0.0.1:9"),
    ],
)
def test_a_known_provider_gets_its_own_variable(url, setting):
    assert list(Upstream(url).settings("127.0.0.1", 9)) == [setting]


def test_an_sdk_that_adds_the_version_itself_is_not_given_it_twice():
    assert list(Upstream("https://gateway.example/api/v1").settings("127.0.0.1", 9)) == [
        "OPENAI_BASE_URL=http://127.0.0.1:9/api/v1",
        "ANTHROPIC_BASE_URL=http://127.0.0.1:9/api",
    ]
    assert list(Upstream("https://api.anthropic.com/v1/").settings("h", 9)) == ["ANTHROPIC_BASE_URL=http://h:9"]
