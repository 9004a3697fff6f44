"""What holds for every program's logs: importing again, privacy, and the public logs' totals."""

import json
import os
import pty
import subprocess
import sys
import tarfile

import pytest
from support import shared, turnmeter
from support.agent_logs import Claude, Codex, Gemini, Mini, calls, command, imported, rows
from support.planted import MARKER, assert_no_marker, reading_outputs, stored_bytes, text

PROJECT = f"{MARKER}_project"
LOGS = {
    "claude-code": (
        f"projects/{PROJECT}/s.jsonl",
        lambda: (
            (Claude(text("session")).user().reply("m1", output=1).use("m1", text("tool"), output=80).result("m1"))
            .use("m2", "Task", {"subagent_type": text("agent"), "prompt": text("task")})
            .result("m2", failed=True)
            .reply(text("id"))
            .user()
            .reply("m4")
        ),
    ),
    "codex": (
        "sessions/rollout.jsonl",
        lambda: Codex(text("id")).user().use("c1").result("c1").count(5000).say().count(6000).user().say().count(7000),
    ),
    "gemini-cli": (
        f"tmp/{PROJECT}/chats/session-1.jsonl",
        lambda: Gemini(text("id")).user("u1").reply("m1", 7000).use(text("tool")).reply(text("id"), 7500),
    ),
    "mini-swe-agent": (
        f"{PROJECT}/{PROJECT}.traj.json",
        lambda: Mini(text("id")).reply("ls").output("ls").reply("a", "b").user(text("complaint")).reply("submit"),
    ),
}


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "logs"


@pytest.fixture(params=LOGS)
def log(request, folder):
    name, make = LOGS[request.param]
    made = make().save(folder / name)
    made.program, made.path = request.param, folder / name
    return made


def record():
    columns = "event_id, session_id, turn_id, n, cause, input_tokens, output_tokens, cost_usd, tool_calls"
    return calls(columns), rows("SELECT turn_id, tool, result_chars FROM tool_runs ORDER BY started_at")


def test_importing_again_reads_nothing_and_a_copy_adds_nothing(log, folder):
    first = imported(folder)
    assert (first["program"], first["read"], first["calls"]) == (log.program, 1, len(calls("n")))
    before = record()
    assert imported(folder).items() >= {"logs": 1, "read": 0, "calls": 0}.items()
    log.save(folder.with_name("copy") / log.path.relative_to(folder))
    assert imported(folder.with_name("copy")).items() >= {"read": 1, "calls": 0}.items()
    assert record() == before


def test_a_log_that_is_imported_after_each_line_comes_to_the_same(log, folder, monkeypatch):
    imported(folder)
    whole, lines = record(), log.lines
    monkeypatch.setenv("TURNMETER_DIR", "bit_by_bit")
    for end in range(1, len(lines) + 1):
        log.lines = lines[:end]
        imported(log.save(log.path).path)
    assert record() == whole


def test_a_line_that_is_still_being_written_is_counted_and_read_next_time(log, folder):
    log.path.write_text(log.text()[:-30])
    assert imported(folder)["damaged"] == 1
    log.save(log.path)
    assert imported(folder)["damaged"] == 0
    assert rows("SELECT count(*) = count(input_tokens) AND count(*) = count(DISTINCT event_id) FROM calls") == [(True,)]


def test_nothing_doubles_when_the_record_of_imports_is_lost(log, folder, data_dir):
    imported(folder)
    before = record()
    (data_dir / "imported-logs.msgpack").write_text("damaged")
    assert imported(folder)["read"] == 1
    assert record() == before


def test_no_text_path_or_project_is_kept(folder, data_dir):
    for name, make in LOGS.values():
        make().save(folder / name)
    Claude(text("session"), "a1", after=6).user(text("task")).reply("a").save(folder / "projects/agent-a1.jsonl")
    done = turnmeter("import", "logs")
    assert rows("SELECT count(DISTINCT turn_name), count(DISTINCT agent) FROM calls") == [(4, 5)]
    assert_no_marker(done.stdout + done.stderr + reading_outputs() + stored_bytes(data_dir))


def test_the_project_is_a_label_if_asked_for(log, folder):
    imported("--project", folder)
    assert set(calls("labels['project']")) == {(PROJECT,)}


def test_other_files_in_the_folder_are_not_logs_and_credentials_are_not_opened(folder):
    Claude().user().reply("m1").save(folder / "projects/p/s.jsonl")
    (folder / "history.jsonl").write_text(json.dumps({"display": "hi", "sessionId": "s"}))
    (folder / "auth.json").write_text("{}")
    os.utime(folder / "auth.json", (1, 1))
    assert imported(folder).items() >= {"logs": 1, "calls": 1, "damaged": 0}.items()
    assert (folder / "auth.json").stat().st_atime == 1


def test_a_folder_with_no_logs_is_an_error_that_says_what_is_read(folder):
    folder.mkdir()
    (folder / "notes.jsonl").write_text('{"a": 1}\n')
    assert "Claude Code, Codex or Gemini CLI" in command("import", folder, status=2)
    assert "No such file" in command("import", folder / "absent", status=2)


def test_a_large_folder_is_read_by_several_processes_to_the_same_result(folder):
    for n in range(4):
        log = Claude(f"s{n}").user().use(f"m{n}").result(f"m{n}").reply(f"r{n}")
        log.add("progress", data={"output": "x" * 2**25}).save(folder / f"s{n}.jsonl")
    turnmeter("import", folder)
    assert rows("SELECT turns, calls FROM sessions") == [(1, 2)] * 4


def test_a_long_wait_shows_its_progress_on_a_terminal():
    program = (
        "import time; from turnmeter.cli.output import working\nwith working('Reading', lambda: 0.5): time.sleep(3)"
    )
    ours, theirs = pty.openpty()
    subprocess.run([sys.executable, "-c", program], stderr=theirs, env=os.environ | {"TERM": "xterm"}, check=True)
    os.close(theirs)
    with open(ours, "rb", buffering=0) as screen:
        assert b"Reading 50%" in screen.read(4096)


@pytest.mark.parametrize("program", ["claude", "codex", "gemini", "mini-swe-agent"])
def test_public_logs_import_to_their_totals(program, tmp_path):
    expected = json.loads(shared("data/sessions/expected.json").read_text())[program]
    with tarfile.open(shared("data/sessions/sessions.tar.xz")) as archive:
        archive.extractall(tmp_path, (each for each in archive if f"/{program}/" in f"/{each.name}"), filter="data")
    assert imported(tmp_path / program)["damaged"] == 0
    counts = {"calls": "count(*)", "sessions": "count(DISTINCT session_id)", "cost_usd": "round(sum(cost_usd), 6)"}
    [totals] = rows(f"SELECT {', '.join(counts.get(key, f'sum({key})') for key in expected)} FROM calls")
    assert dict(zip(expected, totals, strict=True)) == expected
    assert rows("SELECT count(*) FROM compactions") == [(2 if program == "claude" else 0,)]
