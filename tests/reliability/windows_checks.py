"""What must work on Windows. windows.py runs this under Wine, and it holds on other systems too."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path
from urllib.request import urlopen

import pytest
from support.agent_logs import Claude
from support.programs import write_program

from turnmeter import segments
from turnmeter.locks import locked

TURNMETER = [sys.executable, "-m", "turnmeter"]
NAME = "質問 é"  # in no one code page


@pytest.fixture(autouse=True)
def data_dir(tmp_path, monkeypatch, provider):
    (folder := tmp_path / "Zoë's 作業").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("TURNMETER_DIR", str(folder / ".turnmeter"))
    monkeypatch.setenv("URL", provider.url)
    return folder / ".turnmeter"


def turnmeter(*arguments, status=0):
    done = subprocess.run([*TURNMETER, *map(str, arguments)], input=b"", capture_output=True, timeout=300)
    assert done.returncode == status, done.stderr.decode(errors="replace")
    return (done.stdout + done.stderr).decode(errors="replace")  # the program has a code page of its own


def value(query):
    [row] = json.loads(turnmeter("sql", "--json", query))
    return next(iter(row.values()))


def record(calls=2):
    source = f"import turnmeter\nwith turnmeter.turn({NAME!a}, tenant='acme'):\n  for _ in range({calls}): call()"
    return turnmeter("run", "--", *write_program(source))


def test_a_turn_is_harmless_where_nothing_records(data_dir):
    subprocess.run(write_program("import turnmeter\nwith turnmeter.turn(): call()"), check=True)
    assert not data_dir.exists()


def test_a_run_is_recorded_priced_and_shown_by_every_report(data_dir):
    assert "1 turn   2 calls   $" in record()
    assert (data_dir / ".gitignore").read_text() == "*\n"
    for command in ("show", "turns"):
        assert NAME in turnmeter(command)
    for command in ("report", "sessions", "prices", "whatif --model gpt-4o", "report --model * --html page.html"):
        turnmeter(*command.split())
    assert "turnmeter" in Path("page.html").read_text("utf-8")
    turnmeter("check", "--max-calls", 2)
    turnmeter("check", "--max-calls", 1, status=1)
    assert not list(data_dir.glob("segments/*.jsonl"))


def test_the_openai_sdk_is_recorded_sync_and_async(provider):
    source = """
        import asyncio, openai
        ask = {"model": "gpt-4o", "messages": [{"role": "user", "content": "hi"}]}
        where = {"base_url": os.environ["URL"] + "/v1", "api_key": "key"}
        list(openai.OpenAI(**where).chat.completions.create(**ask, stream=True))
        asyncio.run(openai.AsyncOpenAI(**where).chat.completions.create(**ask))
        sys.exit(7)
    """
    assert "2 calls" in turnmeter("run", "--", *write_program(source), status=7)


@pytest.mark.parametrize(("limit", "sent"), [("--max-calls=3", 3), ("--max-usd=0.00001", 1)])
def test_a_budget_stops_a_turn(provider, limit, sent):
    program = write_program("import turnmeter\nwith turnmeter.turn():\n  for _ in range(9): call()")
    assert "BudgetExceeded" in turnmeter("run", limit, "--", *program, status=1)
    assert len(provider.requests) == sent


def test_workers_share_a_budget(provider):
    Path("turnmeter.toml").write_text('[[budgets]]\nper = "run"\nmax_calls = 5\n')
    source = """
        import contextlib, turnmeter
        from concurrent.futures import ProcessPoolExecutor
        def job(_):
            with contextlib.suppress(turnmeter.BudgetExceeded): call()
        if __name__ == "__main__":
            with ProcessPoolExecutor(3) as pool: list(pool.map(job, range(12)))
    """
    turnmeter("run", "--", *write_program(source))
    assert len(provider.requests) == value("SELECT count(*) FROM calls") == 5
    assert "5" in turnmeter("budgets")


def test_an_environment_without_turnmeter_is_recorded_at_the_real_rates():
    venv.create("bare")
    shutil.copytree(Path(sysconfig.get_path("purelib"), "urllib3"), "urllib3")
    python = shutil.which("python", path=os.pathsep.join(["bare/Scripts", "bare/bin"]))
    said = turnmeter("run", "--max-usd=1", "--", python, write_program("call()")[1])
    assert "1 turn   1 call" in said
    assert "no_prices" not in said


def test_a_segment_is_read_while_open_and_survives_a_kill(data_dir):
    program = write_program("import turnmeter; turnmeter.install(); call(); print(flush=True); input()")
    with subprocess.Popen(program, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        assert value("SELECT count(*) FROM calls") == 1
        [segment] = data_dir.glob("segments/*.jsonl")
        assert (segments.is_closed(segment), b"\r" in segment.read_bytes()) == (False, False)
        writer.kill()
    assert (value("SELECT count(*) FROM calls"), segment.exists()) == (1, False)


def test_writers_and_readers_side_by_side_lose_nothing():
    source = """
        import time, turnmeter
        from concurrent.futures import ThreadPoolExecutor
        from turnmeter.recorder import writer
        turnmeter.segments.SEGMENT_BYTES, writer._CHECK_SECONDS = 5_000, 0.001
        turnmeter.install()
        list(ThreadPoolExecutor(4).map(turnmeter.tool(lambda _: time.sleep(0.1)), range(500)))
    """
    writers = [subprocess.Popen(write_program(source, f"app{number}.py")) for number in range(3)]
    while any(writer.poll() is None for writer in writers):
        readers = [subprocess.Popen([*TURNMETER, "sql", "SELECT count(*) FROM tool_runs"]) for _ in range(2)]
        assert [reader.wait() for reader in readers] == [0, 0]
    assert value("SELECT count(*) FROM tool_runs") == 1500
    assert "could not be" not in turnmeter("report")


def test_readers_share_a_lock_and_keep_a_writer_out(tmp_path):
    with locked(tmp_path, shared=True) as first, locked(tmp_path, shared=True) as second, locked(tmp_path) as alone:
        assert (first, second, alone) == (True, True, False)
    with locked(tmp_path) as alone, locked(tmp_path, shared=True) as beside:
        assert (alone, beside) == (True, False)


def test_logs_are_imported_once_and_data_is_exported_and_pruned(monkeypatch):
    Claude().user().use("m1").result("m1").reply("m2").save(Path("claude/projects/p/s.jsonl"))
    for _ in range(2):
        turnmeter("import", "claude")
    with monkeypatch.context() as logged:
        logged.setenv("TURNMETER_SINK", "stdout")
        Path("app.log").write_text(record(3), "utf-8")
    turnmeter("import", "app.log")
    assert value("SELECT count(*) FROM calls") == 5
    for _ in range(2):
        turnmeter("export", "calls.csv")
    assert NAME in Path("calls.csv").read_text("utf-8")
    turnmeter("prune", "--older-than", "1h")
    assert value("SELECT count(*) FROM calls") == 3


def test_serve_shows_pages_and_metrics_and_receives_a_live_run(monkeypatch):
    record()
    with subprocess.Popen([*TURNMETER, "serve", "--port", "0"], stderr=subprocess.PIPE) as server:
        try:
            url = re.search(r"http://\S+", server.stderr.readline().decode())[0]
            with monkeypatch.context() as elsewhere:
                elsewhere.setenv("TURNMETER_DIR", "elsewhere")
                elsewhere.setenv("TURNMETER_OTLP_ENDPOINT", url)
                record(3)
            assert "turnmeter_calls_total" in urlopen(url + "metrics", timeout=120).read().decode()
            assert urlopen(url, timeout=120).status == 200
            assert value("SELECT count(*) FROM calls") == 5
        finally:
            server.kill()
    assert not list(Path("elsewhere").rglob("*.jsonl"))


def test_the_proxy_records_a_program(provider, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url + "/v1")
    program = write_program("os.environ['URL'] = os.environ['OPENAI_BASE_URL'].removesuffix('/v1'); call()")
    assert "1 call" in turnmeter("run", "--proxy", "--", *program)
