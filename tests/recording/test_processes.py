"""`turnmeter run` and the writer, with real processes."""

import functools
import os
import pty
import signal
import socket
import stat
import subprocess
import sys
import textwrap
from pathlib import Path

import httpx2
import pytest
from support import sql, turnmeter
from support.programs import bare_python, count_calls, write_program
from support.provider import Fail, Say, events

RUN = [sys.executable, "-m", "turnmeter", "run", "--"]


@pytest.fixture
def program(provider, monkeypatch):
    monkeypatch.setenv("URL", provider.url)
    return write_program


def test_stdin_stdout_and_the_exit_status_pass_through(program):
    command = program("call(); print(input().upper(), sys.argv[1:]); sys.exit(7)")
    done = turnmeter("run", "--", *command, "--help", input="hello\n", status=7)
    assert done.stdout == "HELLO ['--help']\n"
    assert "1 turn   1 call" in done.stderr


def test_the_directory_is_private_and_ignores_itself(program, data_dir):
    subprocess.run(["git", "init", "-q"], check=True)
    turnmeter("run", "--", *program("os.chdir('/'); call()"))
    assert stat.S_IMODE(data_dir.stat().st_mode) == 0o700
    assert subprocess.run(["git", "status", "--short"], capture_output=True, text=True).stdout == "?? app.py\n"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_signal_reaches_the_program_and_ends_run_the_same_way(program, number):
    command = program(f"signal.signal({int(number)}, signal.SIG_DFL); call(); print(flush=True); signal.pause()")
    heed = functools.partial(signal.signal, number, signal.SIG_DFL)  # `run` passes on none that it was told to ignore
    with subprocess.Popen(
        [*RUN, *command], stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True, preexec_fn=heed
    ) as run:
        run.stdout.readline()
        run.send_signal(number)
        assert b"1 call" in run.communicate(timeout=60)[1]
    assert run.returncode == -number


def test_control_c_at_a_terminal_reaches_the_program_once(program):
    command = program("""
        import time
        seen = []
        signal.signal(signal.SIGINT, lambda *_: seen.append(1))
        print("ready", flush=True)
        while not seen: time.sleep(0.01)
        time.sleep(0.5)
        sys.exit(len(seen) + 10)
    """)
    terminal, inner = pty.openpty()
    take_terminal = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    with subprocess.Popen([sys.executable, "-c", take_terminal, *RUN, *command], stdin=inner) as run:
        assert b"ready" in os.read(terminal, 100)
        os.write(terminal, b"\x03")
        assert run.wait(60) == 11
    os.close(terminal), os.close(inner)


def test_modules_pytest_and_child_processes_are_recorded(program):
    program("def test_it(): call()", "test_it.py")
    program("""
        import subprocess
        call()
        subprocess.run([sys.executable, "-m", "pytest", "-q", "-p", "no:langsmith_plugin", "test_it.py"], check=True)
    """)
    turnmeter("run", "--", "sh", "-c", f"{sys.executable} -m app")
    assert sql("SELECT count(*) AS calls, count(DISTINCT run_id) AS runs FROM calls") == [{"calls": 2, "runs": 1}]


def test_uvicorn_workers_are_recorded(program):
    program("""
        async def app(scope, receive, send):
            await send({"type": "http.response.start", "status": call()})
            await send({"type": "http.response.body"})
    """)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = ["app:app", "--workers", "2", "--lifespan", "off", "--fd", str(listener.fileno())]
        with subprocess.Popen([*RUN, sys.executable, "-m", "uvicorn", *options], pass_fds=[listener.fileno()]) as run:
            try:
                for _ in range(6):
                    httpx2.get(f"http://127.0.0.1:{listener.getsockname()[1]}", timeout=60).raise_for_status()
            finally:
                run.terminate()
    assert count_calls() == 6


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        (["true"], "No Python loaded"),
        ([sys.executable, "-S", "-c", "pass"], "-S"),
        ([sys.executable, "-c", "import httpx2"], "sent no model request"),
    ],
)
def test_a_run_that_recorded_nothing_says_why(command, reason):
    said = " ".join(turnmeter("run", "--", *command).stderr.split())
    assert "no model call was recorded" in said
    assert reason in said


def test_check_does_not_judge_an_earlier_run_for_one_that_went_to_a_log(program, monkeypatch):
    turnmeter("run", "--", *program("call()"))
    with monkeypatch.context() as logged:
        logged.setenv("TURNMETER_SINK", "stdout")
        Path("app.log").write_text(turnmeter("run", "--", *program("call()")).stdout)
    turnmeter("check", "--max-calls", 1, status=2)
    turnmeter("import", "app.log")
    turnmeter("check", "--max-calls", 1)


def test_an_http_library_that_cannot_be_hooked_is_no_clean_zero(program):
    changed = "import httpx2\ndel httpx2.HTTPTransport\nimport turnmeter\nturnmeter.install()\ncall()"
    done = subprocess.run(program(changed), capture_output=True, text=True, check=True)
    assert "neither recorded nor held to budgets [hook_httpx2]" in done.stderr
    assert "httpx2 could not be hooked" in turnmeter("check", "--max-calls", 1, status=2).stdout


def test_a_missing_command_exits_as_a_shell_would():
    assert "cannot run no-such-program" in turnmeter("run", "--", "no-such-program", status=127).stderr


@pytest.mark.parametrize("section", ["[[budgets]]", "[[prices]]", "[alerts]", "[otlp]"])
def test_a_mistake_in_the_settings_is_told_before_the_program_starts(section):
    Path("turnmeter.toml").write_text(f"{section}\nmax_call = 3\n")
    done = turnmeter("run", "--", "echo", "started", status=2)
    assert (done.stdout, "max_call" in done.stderr) == ("", True)


def test_a_dollar_budget_does_not_pass_on_prices_that_cannot_be_read(program, provider):
    Path("turnmeter.toml").write_text("[[prices]]\nmodle = 'm'\n")
    source = "import turnmeter\nwith turnmeter.turn(max_usd=0.0001): call(); call()"  # more than the call costs
    done = subprocess.run(program(source), capture_output=True, text=True)
    assert len(provider.requests) == 1
    assert "[no_prices]" in done.stderr


def test_an_environment_without_turnmeter_is_recorded_and_keeps_its_sitecustomize(program, tmp_path):
    python = bare_python()
    [packages] = Path("bare").glob("lib/*/site-packages")
    (packages / "sitecustomize.py").write_text("print('theirs')")
    assert turnmeter("run", "--", python, program("call()")[1]).stdout == "theirs\n"
    assert count_calls() == 1


def test_forked_children_lose_and_repeat_nothing(program):
    turnmeter(
        "run",
        "--",
        *program("""
        call()
        for _ in range(4):
            if os.fork() == 0:
                call(); call(); os._exit(0)
        for _ in range(4):
            os.wait()
    """),
    )
    assert sql("SELECT count(*) AS calls, count(DISTINCT turn_id) AS turns FROM calls") == [{"calls": 9, "turns": 9}]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_turn_follows_its_jobs_into_a_process_pool(program, method):
    turnmeter(
        "run",
        "--",
        *program(f"""
        import multiprocessing, turnmeter
        from concurrent.futures import ProcessPoolExecutor
        if __name__ == "__main__":
            with ProcessPoolExecutor(1, multiprocessing.get_context("{method}")) as pool:
                for name in "ab":
                    with turnmeter.turn(name):
                        call(), pool.submit(call).result()
                pool.submit(call).result()
    """),
    )
    turns = sql("SELECT turn_name, calls FROM turns ORDER BY started_at")
    assert [tuple(turn.values()) for turn in turns] == [("a", 2), ("b", 2), (None, 1)]


@pytest.mark.parametrize("backend", ["loky", "threading", "multiprocessing"])
def test_a_turn_and_its_budget_follow_all_of_joblibs_jobs(program, backend):
    source = f"""
        import contextlib, joblib, turnmeter
        def job():
            with contextlib.suppress(turnmeter.BudgetExceeded):
                call()
        def work():  # more jobs than are handed out at first
            parallel(joblib.delayed(job)() for _ in range(12))
        if __name__ == "__main__":
            with joblib.Parallel(2, backend="{backend}", batch_size=1) as parallel:
                with contextlib.suppress(turnmeter.BudgetExceeded), turnmeter.turn("stopped", max_calls=7):
                    work()
                with turnmeter.turn("whole"):
                    work()
                work()
    """
    turnmeter("run", "--", *program(source))
    calls = sql("SELECT turn_name, count(*) FROM calls GROUP BY 1 ORDER BY 1")
    assert [tuple(row.values()) for row in calls] == [("stopped", 7), ("whole", 12), (None, 12)]


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_child_process_spends_its_turns_budget_but_not_on_other_turns_jobs(program, provider, method):
    source = f"""
        import contextlib, multiprocessing, turnmeter
        def runaway():
            with contextlib.suppress(turnmeter.BudgetExceeded):
                for _ in range(9):
                    call()
        def work(jobs):
            while jobs.get() == "job":
                call(), jobs.task_done()
        if __name__ == "__main__":
            context = multiprocessing.get_context("{method}")
            with turnmeter.turn("stopped", max_calls=3):
                (child := context.Process(target=runaway)).start(), child.join()
            with turnmeter.turn("first", max_calls=2):
                (jobs := context.JoinableQueue()).put("job")
                (worker := context.Process(target=work, args=(jobs,))).start(), jobs.join()
            for _ in range(3):
                jobs.put("job")
            jobs.put(None), worker.join(60)
            sys.exit(worker.exitcode)
    """
    turnmeter("run", "--", *program(source))
    turns = sql("SELECT turn_name, calls FROM turns ORDER BY started_at")
    assert [tuple(turn.values()) for turn in turns] == [("stopped", 3), ("first", 1), *[(None, 1)] * 3]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_worker_that_a_turn_started_leaves_it_when_it_ends(program, method):
    source = f"""
        import multiprocessing, turnmeter
        context = multiprocessing.get_context("{method}")
        class Worker(context.Process):
            def serve(self):
                while self.jobs.recv():
                    call(), self.jobs.send("done")
            run = lambda self: self.serve()
        if __name__ == "__main__":
            worker = Worker()
            jobs, worker.jobs = context.Pipe()
            for tenant in "abcd":
                with turnmeter.turn(tenant=tenant, max_calls=2):
                    worker.pid or worker.start()
                    jobs.send("job")
                    assert jobs.poll(60) and jobs.recv()
            jobs.send(None), worker.join()
    """
    turnmeter("run", "--", *program(source))
    tenants = sql("SELECT labels['tenant'] AS tenant FROM calls ORDER BY started_at")
    assert [row["tenant"] for row in tenants] == ["a", None, None, None]


def test_a_worker_that_a_request_forked_is_no_part_of_that_request(program):
    source = """
        import flask, multiprocessing
        def work(jobs):
            for user in iter(jobs.recv, None):
                body = {"model": "m", "messages": [{"role": "user", "content": user}]}
                urllib3.request("POST", os.environ["URL"] + "/v1/chat/completions", json=body)
                jobs.send("done")
        app, (jobs, theirs) = flask.Flask("app"), multiprocessing.Pipe()
        worker = multiprocessing.get_context("fork").Process(target=work, args=(theirs,), daemon=True)
        @app.get("/<user>")
        def chat(user):
            worker.pid or worker.start()
            jobs.send(user)
            return jobs.recv() if jobs.poll(20) else "refused"
        print(*(app.test_client().get(user).text for user in ("/ann", "/bob", "/eve")))
    """
    assert turnmeter("run", "--max-calls", 2, "--", *program(source)).stdout == "done done done\n"


def test_a_pools_own_queue_is_told_which_job_could_not_be_pickled(program):
    source = """
        import multiprocessing.queues, queue, threading, turnmeter
        refused, job = queue.Queue(), threading.Lock()
        class Jobs(multiprocessing.queues.Queue):
            def _on_queue_feeder_error(self, error, item):
                refused.put(item)
        with turnmeter.turn():
            (jobs := Jobs(ctx=multiprocessing.get_context())).put(job)
        print(refused.get(timeout=30) is job)
    """
    assert turnmeter("run", "--", *program(source)).stdout == "True\n"


def test_a_finished_call_survives_sigkill_and_a_torn_line_is_counted(program, data_dir):
    command = program("""
        import turnmeter
        turnmeter.install()
        with turnmeter.turn("answer"):
            call(); os.kill(os.getpid(), signal.SIGKILL)
    """)
    assert subprocess.run(command).returncode == -signal.SIGKILL
    [segment] = data_dir.glob("segments/*.jsonl")
    segment.write_bytes(segment.read_bytes() + segment.read_bytes()[:50])
    assert sql("SELECT turn_name, calls FROM turns") == [{"turn_name": "answer", "calls": 1}]
    assert "1 event could not be" in turnmeter("report").stdout


def test_eight_writers_and_their_rotations_lose_nothing(program, data_dir):
    command = program("""
        import turnmeter
        from concurrent.futures import ThreadPoolExecutor
        from turnmeter.recorder import writer
        turnmeter.segments.SEGMENT_BYTES, writer._CHECK_SECONDS = 20_000, 0.001
        turnmeter.install()
        list(ThreadPoolExecutor(4).map(turnmeter.tool(abs), range(500)))
    """)
    writers = [subprocess.Popen(command) for _ in range(8)]
    while any(writer.poll() is None for writer in writers):
        turnmeter("sql", "SELECT count(*) FROM tool_runs", status=None)
    assert sql("SELECT count(*) AS n, count(DISTINCT event_id) AS ids FROM tool_runs") == [{"n": 4000, "ids": 4000}]


def test_an_unwritable_directory_costs_one_warning_and_a_counted_loss(program, data_dir):
    data_dir.write_text("a file is in the way, even for root")
    command = program("""
        print(call(), call(), call())
        os.remove(os.environ["TURNMETER_DIR"])
    """)
    done = turnmeter("run", "--", *command)
    assert done.stdout == "200 200 200\n"
    assert done.stderr.count("events are being lost") == 1
    assert sql("SELECT sum(count) AS lost FROM stored_gap") == [{"lost": 3}]


def test_a_write_that_is_cut_short_spoils_no_other_line(program):
    command = program("""
        import resource, time
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1500, -1))
        print([call() for _ in range(6)].count(200))
        resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
        time.sleep(1.1); call()
    """)
    assert turnmeter("run", "--", *command).stdout == "6\n"
    [lost] = sql("SELECT sum(count) AS n FROM stored_gap WHERE reason = 'disk_full'")
    assert 0 < lost["n"] == 7 - count_calls()


@pytest.mark.parametrize("removal", ["shutil.rmtree('.turnmeter')", "os.rename('.turnmeter', 'old')"])
def test_recording_carries_on_after_the_directory_is_deleted_or_moved(program, data_dir, removal):
    source = f"""
        import shutil, time, turnmeter
        turnmeter.install(); call()
        {removal}; time.sleep(1.1); call()
    """
    subprocess.run(program(source), check=True)
    assert len(events(data_dir, "call")) == 1


def test_importing_and_installing_have_no_side_effects(tmp_path):
    source = """
        import sys, threading
        seen = []
        def audit(event, args):
            writes = event == "open" and isinstance(args[2], int) and args[2] & 3
            if writes or event.startswith(("socket.", "_thread.start", "os.mkdir", "subprocess.")):
                seen.append((event, args))
        from opentelemetry import trace
        provider = trace.get_tracer_provider()
        sys.addaudithook(audit)
        import turnmeter
        assert [name for name in sys.modules if name.startswith("turnmeter")] == ["turnmeter"]
        turnmeter.install()
        assert not seen, seen
        assert trace.get_tracer_provider() is provider
        assert not {"duckdb", "genai_prices", "httpx2", "pydantic", "click", "rich"} & sys.modules.keys()
    """
    subprocess.run([sys.executable, "-B", "-c", textwrap.dedent(source)], check=True)


# As under gunicorn's --preload, the HTTP library is imported before gevent patches the threads.
GEVENT = """
    from gevent import monkey; monkey.patch_all()
    import gevent, turnmeter
"""


def test_under_gevent_a_budget_holds_and_alerts(provider, program):
    source = """
    with turnmeter.turn(max_calls=1):
        call(); call()
    """
    done = turnmeter("run", "-q", "--", *program(GEVENT + source), status=1)
    assert len(provider.requests) == 1
    assert "was stopped at max_calls=1" in done.stderr


def test_a_greenlet_that_sends_the_prompt_of_one_beside_it_is_no_resend(provider, program):
    provider.play(Fail(500), Say("done"))
    turnmeter("run", "-q", "--", *program(GEVENT + "    call(); gevent.spawn(call).get(); call()"))
    assert sql("SELECT list(cause ORDER BY started_at) AS c FROM calls") == [{"c": ["first", "first", "resend"]}]
