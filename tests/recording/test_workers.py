"""A conversation whose turns are served by several processes."""

import json
import os
import sys

import pytest
from support import turnmeter
from support.events import values
from support.planted import assert_no_marker
from support.provider import Say

# Each message is served by a new process. Two users say the same at the second.
CHAT = """
import httpx2, json, multiprocessing, sys
def serve(history, system, replies):
    body = {"model": "m", "messages": [{"role": "system", "content": system}, *history]}
    replies.send(httpx2.post(sys.argv[1], json=body).json()["choices"][0]["message"])
histories = {"a": [], "b": []}
for text, system, kept in json.loads(sys.argv[2]):
    for user, history in histories.items():
        history.append({"role": "user", "content": text.format(user)})
        ours, theirs = multiprocessing.Pipe()
        (worker := multiprocessing.Process(target=serve, args=(history[-kept:], system, theirs))).start()
        history.append(ours.recv())
        worker.join()
"""
TURNS = [("PLANTED {}", "one", 9), ("Thanks", "one", 9), ("More {}", "two", 9), ("Last {}", "two", 5)]


@pytest.mark.parametrize("secret", ["", "a secret"])
def test_a_chat_keeps_its_session_and_its_cache_breaks_across_workers(provider, tmp_path, secret):
    provider.play(Say("PLANTED reply"))
    (scratch := tmp_path / "scratch").mkdir()
    env = os.environ | {"TMPDIR": str(scratch), "TURNMETER_SECRET": secret}
    turnmeter("run", "--", sys.executable, "-c", CHAT, provider.url + "/chat/completions", json.dumps(TURNS), env=env)
    counts = "count(DISTINCT conversation_id), count(DISTINCT turn_id), count(wait_ms)"
    breaks = f"list(cache_break ORDER BY started_at), {counts}"
    expected = [None, None, "system_changed", "history_rewritten"]
    assert values(f"SELECT {breaks} FROM calls GROUP BY session_id") == [(expected, 1, 4, 3)] * 2
    tables = [path.read_bytes() for path in scratch.iterdir()]
    assert len(tables) == bool(secret)
    for table in tables:
        assert_no_marker(table.replace(b"\0", b"").decode("latin-1"))
        assert not [id for (id,) in values("SELECT session_id FROM sessions") if bytes.fromhex(id) in table]
