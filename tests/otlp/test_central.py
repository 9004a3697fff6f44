"""Programs with no lasting disk send everything to one server, and its report equals theirs."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from email.utils import formatdate
from pathlib import Path

import pytest
from support import turnmeter
from support.events import call, values, write
from support.provider import Raw
from support.serving import eventually
from support.spans import ACCEPTED, receiver, sent_to, spans_in

from turnmeter.events.lines import decode_line
from turnmeter.segments import encode_line, open_segment
from turnmeter.server.senders import SILENT_SECONDS, Senders

INSTALL = "import os, signal, sys, time, turnmeter\nturnmeter.install()\nwork = turnmeter.tool(len)\n"
SERVICE = """
import sys, urllib3, turnmeter
from turnmeter import segments
segments.SEGMENT_BYTES = 1  # a new segment each second
tools = [{"type": "function", "function": {"name": f"tool_{n}", "description": "word " * 200}} for n in range(9)]
for line in sys.stdin:
    try:
        with turnmeter.turn("answer", max_calls=2):
            for step in range(3):
                body = {"model": "gpt-4o-mini", "tools": tools, "messages": [{"role": "user", "content": line * step}]}
                urllib3.request("POST", sys.argv[1] + "/v1/chat/completions", json=body)
    except turnmeter.BudgetExceeded:
        print(flush=True)
"""


@pytest.fixture
def central(tmp_path, monkeypatch):
    """A context in which the server is up, always on the same port."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    monkeypatch.setenv("TURNMETER_OTLP_ENDPOINT", f"http://127.0.0.1:{port}")

    @contextmanager
    def up():
        with receiver(port, TURNMETER_DIR=str(tmp_path / "central")):
            yield

    return up


def received(backend):
    return [decode_line(span["attributes"]["turnmeter.event"].encode()) for span in spans_in(*sent_to(backend))]


def python(source, *launcher):
    return subprocess.run([*launcher, sys.executable, "-c", INSTALL + source], capture_output=True, text=True)


def report(directory):
    return json.loads(
        turnmeter(
            "report", "--json", "cost", "tools", "stops", env=os.environ | {"TURNMETER_DIR": str(directory)}
        ).stdout
    )


def test_after_an_outage_the_central_report_equals_the_local_one(central, provider, data_dir, tmp_path):
    command = [sys.executable, "-m", "turnmeter", "run", "-q", "--", sys.executable, "-c", SERVICE, provider.url]
    known = tmp_path / "central/senders.json"
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as service:

        def ask(question):
            print(question, file=service.stdin, flush=True)
            assert service.stdout.readline() == "\n"

        with central():
            ask("before")
            eventually(known.exists)
        for n in range(3):
            ask(f"during {n}")
            time.sleep(0.6)
        assert values("SELECT count(*) FROM calls") == [(8,)]  # which packs the closed segments
        with central():
            ask("after")
            eventually(lambda: len(list(data_dir.glob("unsent/*/*.jsonl"))) == 1)
            service.terminate()
            eventually(lambda: known.read_text() == "{}")
    here, there = report(data_dir), report(tmp_path / "central")
    assert there == here
    assert "tool_8" in str(there)
    assert not list(data_dir.glob("unsent/*/*.jsonl"))


@pytest.mark.parametrize(
    ("handling", "status", "printed"),
    [
        ("", -signal.SIGTERM, ""),
        ("signal.signal(15, lambda *_: sys.exit(3))", 3, ""),
        ("signal.signal(15, signal.SIG_IGN)", 0, "alive\n"),
        ("old = signal.signal(15, lambda *_: callable(old) and old(*_))", 0, "alive\n"),
        ("old = signal.signal(15, lambda *_: (signal.signal(15, old), signal.raise_signal(15)))", -signal.SIGTERM, ""),
        ("if signal.getsignal(15) == signal.SIG_DFL: signal.signal(15, lambda *_: sys.exit(4))", 4, ""),
    ],
    ids=["default", "exits", "ignores", "chains", "raises again", "only if default"],
)
def test_sigterm_sends_the_rest_and_is_handled_as_without_us(backend, handling, status, printed):
    done = python(f"{handling}\nwork('')\nos.kill(os.getpid(), 15)\nprint('alive')")
    assert (done.returncode, done.stdout, len(received(backend))) == (status, printed, 1)


def test_sigterm_sends_the_rest_under_gevent(backend):
    patched = "from gevent import monkey; monkey.patch_all()\n"
    waits = "work('')\nimport gevent\ngevent.get_hub().loop.run_callback(os.kill, os.getpid(), 15)\ntime.sleep(60)"
    done = subprocess.run([sys.executable, "-c", patched + INSTALL + waits])
    assert (done.returncode, len(received(backend))) == (-signal.SIGTERM, 1)


def test_what_a_late_exit_handler_does_is_sent(backend):
    subprocess.run([sys.executable, "-c", "import atexit\natexit.register(lambda: work(''))\n" + INSTALL], check=True)
    assert len(received(backend)) == 1


def test_a_process_that_could_not_be_recorded_is_told_of(backend):
    isolated = "import subprocess, sys; subprocess.run([sys.executable, '-S', '-m', 'this'])"
    turnmeter("run", "-q", "--", sys.executable, "-c", isolated)
    stored = values("SELECT reason FROM gap_events WHERE reason <> 'empty_run'")
    assert [(event.reason,) for event in received(backend)] == stored != []


def test_what_killed_workers_leave_is_sent_once(backend):
    source = """
for _ in range(3):
    if not os.fork():
        work(''), time.sleep(0.4), work('')
        os.kill(os.getpid(), 9)
for _ in range(3): os.wait()
work('')
os.kill(os.getpid(), 9)
"""
    python(source, sys.executable, "-m", "turnmeter", "run", "-q", "--")
    ids = [event.event_id for event in received(backend)]
    assert len(ids) == len(set(ids)) == 7


def test_with_no_disk_events_wait_in_memory_and_the_overflow_is_counted(backend, monkeypatch):
    monkeypatch.setenv("TURNMETER_SINK", "stderr")
    small = "from turnmeter.recorder.export import backlog\nbacklog._MOST_IN_MEMORY = 2\n"
    python(small + "for _ in range(50): work('')")
    counts = [getattr(event, "count", None) for event in received(backend)]
    assert counts.count(None) + sum(filter(None, counts)) == 50 > len(counts)


def test_a_directory_that_cannot_be_written_costs_the_endpoint_nothing(backend, monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("TURNMETER_DIR", "file/data")
    python("work('')\nos.kill(os.getpid(), 15)", sys.executable, "-m", "turnmeter", "run", "-q", "--")
    python("work('')", sys.executable, "-m", "turnmeter", "run", "-q", "--")
    assert [event.tool for event in received(backend)] == ["len", "len"]


def test_a_batch_that_is_refused_for_good_is_counted_and_any_other_is_kept(backend):
    backend.play(Raw([b""], 413), Raw([b""], 401), ACCEPTED)
    python("work('')")
    refused, gap, again = received(backend)
    assert (refused.tool, gap.reason, gap.count, again) == ("len", "not_sent", 1, gap)


def test_a_sender_that_falls_silent_makes_the_totals_a_lower_bound_until_it_is_back(data_dir):
    def record(gap):
        with open(open_segment(data_dir), "wb") as segment:
            segment.write(encode_line(gap))

    def is_lower_bound():
        text = turnmeter("report").stdout
        assert ("1 sender fell silent" in text) == (">=$" in text.splitlines()[0])
        return "fell silent" in text

    write(call(model="gpt-4o-mini"))
    now = [time.time()]
    senders = Senders(data_dir, record, lambda: now[0])
    for name, done in (("a", False), ("b", False), ("b", True), ("c", False), ("not an id", False)):
        senders.heard(name * 16, "run", done)
    now[0] += 3600
    senders = Senders(data_dir, record, lambda: now[0])  # the server itself was down
    senders.note_silences()
    now[0] += SILENT_SECONDS + 1
    senders.heard("c" * 16, None, False)
    senders.note_silences()
    assert is_lower_bound()
    senders.heard("a" * 16, None, False)
    assert not is_lower_bound()


@pytest.mark.parametrize("as_date", [False, True])
def test_a_wait_that_is_too_long_is_not_cut_short(provider, as_date):
    after = formatdate(time.time() + 3900, usegmt=True) if as_date else "3900"
    provider.play(Raw([b""], 429, {"retry-after": after}))
    write(call())
    assert re.search(r"a wait of 3[6-9]\d\d s", turnmeter("export", provider.url, status=2).stderr)
    assert len(provider.requests) == 1


def test_prune_takes_what_was_never_sent(central, data_dir):
    python("work('')")
    [link] = data_dir.glob("unsent/*/*.jsonl")
    turnmeter("prune", "--older-than", "2999-01-01")
    assert not Path(link).exists()
