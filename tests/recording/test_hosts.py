"""Deployments: a process that `run` started is recorded, or the report and `check` say that it was not."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import httpx2
import pytest
import requests
import vcr
from support import sql, turnmeter
from support.programs import bare_python, count_calls, write_program

from turnmeter.hooks.children import ignores_python_path


@pytest.fixture(autouse=True)
def url(provider, monkeypatch):
    monkeypatch.setenv("URL", provider.url)


def run(*command, options=(), status=0):
    return turnmeter("run", "-q", *options, "--", *command, status=status)


def why_check_is_unsure():
    return " ".join(turnmeter("check", "--max-calls", 100, status=2).stdout.split())


def test_workers_that_are_forked_behind_pythons_back_lose_nothing():
    source = """
        import ctypes
        call()
        for _ in range(3):
            if ctypes.PyDLL(None).fork() == 0:  # as uWSGI does
                call(); call(); os._exit(0)
        for _ in range(3):
            os.wait()
    """
    run(*write_program(source))
    assert sql("SELECT count(*) AS calls, count(DISTINCT turn_id) AS turns FROM calls") == [{"calls": 7, "turns": 7}]


def test_a_descriptor_that_the_program_closed_and_got_again_is_left_alone():
    source = """
        import turnmeter
        call(); os.closerange(3, 256)
        files = [open(f"{number}.own", "w") for number in range(8)]
        call(); os.closerange(files[-1].fileno() + 1, 256)
        files += [open(f"{number}.own", "w") for number in range(8, 16)]
        turnmeter.uninstall()
        for file in files:
            file.write("mine"); file.close()
    """
    run(*write_program(source))
    assert ({path.read_text() for path in Path().glob("*.own")}, count_calls()) == ({"mine"}, 2)


def test_a_call_in_an_earlier_exit_handler_is_recorded():
    source = "import atexit, turnmeter\natexit.register(call)\nturnmeter.install()\ncall()"
    subprocess.run(write_program(source), check=True)
    assert count_calls() == 2


def test_a_stalled_question_about_free_space_does_not_hold_up_a_call(provider, recorded, monkeypatch):
    asked, answered = threading.Event(), threading.Event()
    statvfs, askers = os.statvfs, []

    def stalled(path):
        askers.append(threading.get_ident())
        asked.set()
        answered.wait(30)
        return statvfs(path)

    monkeypatch.setattr(os, "statvfs", stalled)
    requests.post(provider.url + "/v1/chat/completions", json={"model": "m", "messages": []})
    assert asked.wait(30)
    assert (len(recorded()), threading.get_ident() in askers) == (1, False)
    answered.set()


def test_children_are_recorded_whatever_environment_they_are_given():
    write_program("call(); assert 'TURNMETER_OTLP_HEADERS' not in os.environ or 'KEPT' in os.environ", "child.py")
    Path("theirs").mkdir()
    Path("theirs/sitecustomize.py").write_text("print('theirs')")
    source = """
        import subprocess
        child = [sys.executable, "child.py"]
        os.environ.update(TURNMETER_OTLP_HEADERS="key=secret", KEPT="1")
        subprocess.run(child, env={"URL": os.environ["URL"]}, check=True)
        subprocess.run(child, env=os.environ | {"PYTHONPATH": "src"}, check=True)
        del os.environ["PYTHONPATH"]
        assert os.system(" ".join(child)) == 0
        os.environ["PYTHONPATH"] = "theirs"  # as opentelemetry-instrument does
        os.execv(child[0], child)
    """
    assert run(bare_python(), write_program(source)[1]).stdout == "theirs\n"
    assert sql("SELECT count(*) AS calls, count(DISTINCT run_id) AS runs FROM calls") == [{"calls": 4, "runs": 1}]


def test_where_turnmeter_is_installed_no_shell_or_option_hides_it():
    write_program("call()", "child.py")
    source = """
        import subprocess
        subprocess.run(f"PYTHONPATH=src {sys.executable} child.py", shell=True, check=True)
        subprocess.run([sys.executable, "-I", "child.py"], check=True)
    """
    run(*write_program(source))
    assert count_calls() == 2
    turnmeter("check", "--max-calls", 100)


def test_an_isolated_child_elsewhere_is_told_of():
    write_program("call()", "child.py")
    run(*write_program(f"import subprocess; call(); subprocess.run([{bare_python()!r}, '-I', 'child.py'])"))
    assert "It ran Python with -I" in why_check_is_unsure()


SLOW_CALL = "import time; call(); time.sleep(1)"  # as long as a model takes
LAUNCH = "(time.sleep(1), os.execl(sys.executable, sys.executable, __file__))"


@pytest.mark.parametrize("start", ["PYTHONPATH=src {}", "env -i URL=$URL {}", "{} -I"])
def test_a_python_that_a_shell_hid_is_told_of(start):
    write_program(SLOW_CALL, "child.py")
    run("sh", "-c", f"{shlex.join(write_program('call()'))} && {start.format(bare_python())} child.py")
    assert "without turnmeter's PYTHONPATH" in why_check_is_unsure()


@pytest.mark.parametrize(
    ("start", "source"),
    [
        ("PYTHONPATH=src {bare} -c 'import time; time.sleep(1)'", ""),
        ("env -u PYTHONPATH -u TURNMETER_NOTES {bare}", SLOW_CALL),
        ("PYTHONPATH=src {ours}", f"os.fork() and sys.exit(os.wait()[1]); {SLOW_CALL}"),
        ("{bare} -E", f"import time; {LAUNCH} if sys.flags.ignore_environment else call()"),
    ],
    ids=["offline", "left out on purpose", "forked where turnmeter is installed", "a launcher from pipx"],
)
def test_a_python_that_a_shell_started_may_leave_no_gap(start, source):
    write_program(source, "child.py")
    child = start.format(bare=bare_python(), ours=sys.executable)
    run("sh", "-c", f"{shlex.join(write_program('call()'))} && {child} child.py")
    turnmeter("check", "--max-calls", 100)


@pytest.mark.parametrize(
    ("command", "ignores"),
    [
        ("python3.12 -I app.py", True),
        ("/bin/python -W ignore -uEm app", True),
        ("python -S -m app -c", True),
        ("python -I -W ignore -c pass", False),
        ("python -mSERVER -I", False),
        ("python -Wignore::ImportWarning app.py -I", False),
        ("grep -I python", False),
    ],
)
def test_only_pythons_own_options_isolate_it(command, ignores):
    assert ignores_python_path(command.split()) == ignores


def test_a_python_that_cannot_load_the_recorder_is_told_of_only_if_it_could_call_a_model():
    write_program("call()", "child.py")
    source = f"""
        import subprocess
        call()
        os.environ["TURNMETER_PACKAGES"] = ""  # as for another version, which no compiled package here suits
        subprocess.run([{(python := bare_python())!r}, *sys.argv[1:]], check=True)
    """
    run(*write_program(source), "-c", "import json")
    turnmeter("check", "--max-calls", 100)
    assert f"turnmeter prepare {python}" in run(*write_program(source), "child.py").stderr
    assert f"turnmeter prepare python3.{sys.version_info[1]}" in why_check_is_unsure()


@pytest.mark.parametrize(
    ("python", "said"), [("nowhere", "no Python at nowhere"), (shutil.which("true"), "not a Python")]
)
def test_prepare_says_what_is_wrong_with_its_argument(python, said):
    assert said in turnmeter("prepare", python, status=2).stderr


def test_a_process_in_which_set_up_fails_is_told_of():
    write_program("call()", "child.py")
    source = """
        import subprocess
        call()
        subprocess.run([sys.executable, "child.py"], env=os.environ | {"TURNMETER_SETTINGS": "child.py"}, check=True)
    """
    run(*write_program(source))
    assert "could not start in it" in why_check_is_unsure()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_a_worker_that_becomes_another_user_is_told_of():
    source = """
        call()
        if os.fork() == 0:
            os.setuid(65534); call()
        else:
            os.wait()
    """
    run(*write_program(source))
    assert "ran as another user" in why_check_is_unsure()


def test_a_program_with_only_urllib_is_told_of():
    Path("app.py").write_text("""if True:
        import os, urllib.request
        urllib.request.urlopen(os.environ["URL"] + "/v1/chat/completions", b'{"model": "m", "messages": []}')
    """)
    run(sys.executable, "app.py")
    assert "It went by urllib" in turnmeter("report").stdout


def test_a_dollar_budget_has_the_real_rates_in_an_environment_with_no_prices(provider):
    source = """
        import turnmeter
        with turnmeter.turn(max_usd=1) as opened:
            call(); call()
        print(opened.spent.usd)
        assert not {"genai_prices", "pydantic"} & sys.modules.keys()
    """
    done = run(bare_python(), write_program(source)[1])
    assert "price" not in done.stderr
    assert 0 < float(done.stdout) == pytest.approx(sql("SELECT sum(cost_usd) AS usd FROM calls")[0]["usd"])


def test_the_events_of_a_child_whose_output_is_captured_reach_the_log_instead(monkeypatch):
    write_program("call(); print('the answer')", "child.py")
    source = """
        import subprocess
        call()
        done = subprocess.run([sys.executable, "child.py"], capture_output=True)
        assert (done.stdout, done.stderr) == (b"the answer\\n", b"")
    """
    with monkeypatch.context() as logged:
        logged.setenv("TURNMETER_SINK", "stdout")
        Path("app.log").write_text(run(*write_program(source)).stdout)
    turnmeter("import", "app.log")
    assert count_calls() == 2


def test_langchains_config_can_be_pickled_for_a_process_without_turnmeter(recorded):
    import pickle

    from langchain_core.runnables import RunnableLambda

    pickled = RunnableLambda(lambda _, config: pickle.dumps(config)).invoke(1)
    assert b"turnmeter" not in pickled.lower()
    assert RunnableLambda(abs).invoke(-1, pickle.loads(pickled)) == 1


@pytest.mark.parametrize("post", [requests.post, httpx2.post])
def test_a_call_that_vcrpy_records_is_whole(provider, recorded, post):
    with vcr.use_cassette("cassette.yaml"):
        reply = post(provider.url + "/v1/chat/completions", json={"model": "m", "messages": []}).json()
    [call] = recorded()
    assert (call.get("outcome", "ok"), call["usage"]["input_tokens"]) == ("ok", reply["usage"]["prompt_tokens"])


@pytest.mark.parametrize("launcher", [[], [sys.executable, "-m", "turnmeter", "run", "-q", "--"]])
def test_temporals_sandbox_neither_fails_a_turn_nor_stops_recording(launcher):
    Path("flows.py").write_text("""if True:
        import tenacity, turnmeter
        from temporalio import workflow

        @workflow.defn
        class Answer:
            @workflow.run
            async def run(self) -> None:
                with turnmeter.turn("answer", max_calls=1) as opened:
                    print("ran" if opened.link else "")
    """)
    task = {"taskQueue": {"name": "queue"}, "attempt": 1}
    begun = {"workflowType": {"name": "Answer"}, "originalExecutionRunId": "1", "firstExecutionRunId": "1"}
    steps = [("ExecutionStarted", begun | task), ("TaskScheduled", task), ("TaskStarted", {"scheduledEventId": 2})]
    history = [
        {"eventId": number, "eventType": f"Workflow{kind}", f"workflow{kind}EventAttributes": attributes}
        | {"eventTime": "2026-01-01T00:00:00Z"}
        for number, (kind, attributes) in enumerate(steps, 1)
    ]
    Path("app.py").write_text(f"""if True:
        import asyncio, flows, turnmeter
        from temporalio import client, worker

        runner = worker.Replayer(workflows=[flows.Answer], debug_mode=True)  # with no limit on a task's time
        asyncio.run(runner.replay_workflow(client.WorkflowHistory.from_json("1", {json.dumps({"events": history})!r})))
        import caller
    """)
    write_program("call()", "caller.py")
    assert subprocess.run([*launcher, sys.executable, "app.py"], stdout=subprocess.PIPE, check=True).stdout == b"ran\n"
    if launcher:
        assert count_calls() == 1
