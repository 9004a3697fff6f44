"""LiveKit Agents and Pipecat run unchanged, under a cap of three calls a turn.

Load can only lengthen a wait. So a stage is at least its stand-in's delay, and a wait at most what the caller timed.
"""

import json
import os
import time
from pathlib import Path
from typing import NamedTuple

import pytest
from support import turnmeter
from support.environments import python_with
from support.events import query, values
from support.planted import assert_no_marker, stored_bytes, text
from support.provider import HOLD, Call, Fail, Raw, Say
from support.realtime import SILENCE_MS, realtime

PROGRAMS = Path(__file__).with_name("programs")
BOTH = pytest.mark.parametrize("framework", ["livekit", "pipecat"])
LOOKUP, ANSWER = Call("lookup", {"order": text("arguments")}), Say(text("reply") + ".")
RUNAWAY = ["first", "tool_result", "tool_result"]
STAGES = ("transcription_ms", "end_of_turn_ms", "model_ms", "tools_ms", "synthesis_ms", "rest_ms")
UNSCRIPTED = {
    "models": Fail(404),  # LiveKit asks for them to warm its connection up
    "speech": Raw([bytes(48000)], headers={"content-type": "audio/pcm"}),
    "transcriptions": Raw(
        [json.dumps({"text": text("transcript")}).encode()], headers={"content-type": "application/json"}
    ),
}
MODEL_MS, ROUNDING_MS = 200, 2


class Run(NamedTuple):
    outcomes: list
    waits_ms: list
    turns: list  # each one's calls

    def column(self, name):
        return [[call[name] for call in calls] for calls in self.turns]

    def latencies(self):
        """Each is in a turn of its own, is no longer than the caller's wait, and is the sum of its stages."""
        rows = query("SELECT * FROM voice_latencies ORDER BY started_at")
        assert len({row["turn_id"] for row in rows} & {calls[0]["turn_id"] for calls in self.turns}) == len(rows)
        for row, wait_ms in zip(rows, self.waits_ms, strict=True):
            assert row["duration_ms"] <= wait_ms + ROUNDING_MS
            assert sum(row[stage] or 0 for stage in STAGES) == pytest.approx(row["duration_ms"], abs=0.5)
        return rows


@pytest.fixture
def run(provider, tmp_path):
    def run(framework, *scene, script=()):
        replies = iter(script)

        def answer(request):
            reply = UNSCRIPTED.get(request.path.rpartition("/")[2]) or next(replies, script[-1])
            return reply(request) if callable(reply) else reply

        provider.play(answer)
        env = {"OPENAI_BASE_URL": provider.url + "/v1", "OPENAI_API_KEY": "key", "HOME": str(tmp_path)}
        env |= {"HF_HUB_OFFLINE": "1", "DO_NOT_TRACK": "1", "LOGURU_LEVEL": "WARNING"}
        env |= {name: value for name, value in os.environ.items() if name in ("PATH", "TURNMETER_DIR")}
        program = python_with(framework), PROGRAMS / f"on_{framework}.py", *scene
        done = turnmeter("run", "--max-calls", 3, "--", *program, env=env)
        assert "could not be hooked" not in done.stderr
        assert not query("SELECT * FROM gap_events")
        assert_no_marker(stored_bytes(tmp_path / ".turnmeter"))
        turns = {}
        for call in query("SELECT * FROM calls WHERE NOT embedding ORDER BY started_at"):
            turns.setdefault(call["root_turn_id"], []).append(call)
        return Run(turns=list(turns.values()), **json.loads(Path("truth.json").read_text()))

    return run


def slowly(reply):
    return lambda request: time.sleep(MODEL_MS / 1000) or reply


def sessions():
    return [turns for (turns,) in values("SELECT turns FROM sessions")]


@pytest.mark.parametrize(
    ("framework", "options", "agent", "rejected"),
    [
        ("livekit", (), "desk", Call("lookup", {"wrong": text("arguments")})),
        ("pipecat", (), None, Call("unknown", {})),
        ("pipecat", ("sequential",), None, Call("unknown", {})),
    ],
)
def test_each_message_is_a_turn_and_stops_touch_no_other(run, framework, options, agent, rejected):
    """LiveKit closes a session after four errors in a row."""
    done = run(framework, "typed", 7, *options, script=[LOOKUP, ANSWER, *[LOOKUP] * 12, ANSWER, rejected, ANSWER])
    assert done.outcomes == ["answered", *["stopped"] * 4, "answered", "answered"]
    assert done.column("cause") == [["first", "tool_result"], *[RUNAWAY] * 4, ["first"], ["first", "reask"]]
    assert done.column("layer")[-1] == [None, framework]
    assert values("SELECT DISTINCT agent, inferred FROM calls") == [(agent, False)]
    assert sessions() == [7]
    assert values("SELECT count(*) FROM turns WHERE error_type = 'BudgetExceeded'") == [(4,)]
    runs = query(f"SELECT * FROM tool_runs WHERE turn_id = '{done.turns[0][0]['turn_id']}'")
    assert [(each["tool"], each["estimated"], each["duration_ms"] > 249) for each in runs] == [("lookup", False, True)]
    assert not done.latencies()


@BOTH
def test_a_spoken_turn_is_split_into_its_stages(run, framework):
    done = run(framework, "spoken", 4, script=[*map(slowly, [ANSWER, LOOKUP, ANSWER]), *[LOOKUP] * 3, slowly(ANSWER)])
    assert done.column("cause") == [["first"], ["first", "tool_result"], RUNAWAY, ["first"]]
    plain, with_tool, after_stop = rows = done.latencies()
    for row in rows:
        assert not row["from_detection"]
        assert row["transcription_ms"] > 0
        assert row["transcription_ms"] + row["end_of_turn_ms"] >= 300 - ROUNDING_MS
        assert row["model_ms"] >= MODEL_MS - ROUNDING_MS
        assert row["synthesis_ms"] >= 150 - ROUNDING_MS
    assert plain["tools_ms"] is after_stop["tools_ms"] is None
    assert with_tool["tools_ms"] >= 250 - ROUNDING_MS
    assert with_tool["model_ms"] >= 2 * MODEL_MS - ROUNDING_MS
    assert_no_marker(turnmeter("report").stdout + turnmeter("show", "--json").stdout)


@BOTH
@pytest.mark.parametrize("commit", ["", "commit"])
def test_over_realtime_each_input_is_one_turn_with_one_wait(run, framework, commit):
    # Pipecat's scene opens with a greeting, and LiveKit's ends with two typed messages.
    before, after = ([ANSWER], []) if framework == "pipecat" else ([], [*[LOOKUP] * 3, ANSWER])
    with realtime(*before, LOOKUP, ANSWER, *[LOOKUP] * 3, ANSWER, *after) as (url, sent):
        done = run(framework, "realtime", url, 3, commit)
    spoken = [["first", "tool_result"], RUNAWAY, ["first"]]
    assert done.column("cause") == ([["first"], *spoken] if before else [*spoken, RUNAWAY, ["first"]])
    assert done.outcomes[-2:] == ["stopped", "answered"]
    assert (sum(map(len, done.turns)), sessions()) == (len(sent), [len(done.turns)])
    with_tool, plain = done.latencies()
    assert with_tool["tools_ms"] >= 250 - ROUNDING_MS
    assert plain["tools_ms"] is plain["synthesis_ms"] is None
    if not commit:
        assert plain["end_of_turn_ms"] == pytest.approx(SILENCE_MS, abs=ROUNDING_MS)
    assert values("SELECT DISTINCT estimated FROM tool_runs") == [(False,)]


@BOTH
def test_requests_to_hear_and_speak_are_recorded_but_are_no_calls_of_the_turn(run, framework):
    done = run(framework, "billed", 2, script=[Say(" ".join([text("reply").upper() + "."] * 4))])
    assert done.column("cause") == [["first"]] * 2
    assert (sessions(), len(done.latencies())) == ([2], 2)
    assert values("SELECT count(*) FROM breach_events") == [(0,)]
    spoken = values("SELECT count(*) FROM calls WHERE api = 'speech' GROUP BY turn_id")
    assert [requests > 2 for (requests,) in spoken] == [True, True]
    assert values("SELECT count(*) FROM calls WHERE api = 'transcription'") == [(2 if framework == "livekit" else 0,)]


@pytest.mark.parametrize(("fate", "calls"), [("kept", 1), ("discarded", 2)])
def test_a_preemptive_generation_is_in_the_turn_that_it_is_for(run, fate, calls):
    done = run("livekit", "spoken", 2, fate, script=[ANSWER])
    assert list(map(len, done.turns)) == [calls] * 2
    assert len(done.latencies()) == 2


def test_a_speculative_inference_is_in_the_turn_that_it_is_for(run):
    done = run("pipecat", "eager", script=[ANSWER])
    assert list(map(len, done.turns)) == [2, 1]
    assert [row["from_detection"] for row in done.latencies()] == [True, True]


@pytest.mark.parametrize("scene", [("livekit", "typed", 2), ("pipecat", "team")])
def test_a_hand_off_and_its_greeting_are_in_the_turn_that_caused_them(run, scene):
    done = run(*scene, script=[Call("transfer", {}), ANSWER])
    assert done.column("agent") == [["desk", "billing"], ["billing"]]
    assert sessions() == [2]


def test_a_flows_next_node_speaks_in_the_turn_that_led_to_it(run):
    done = run("pipecat", "flow", script=[ANSWER, Call("transfer", {}), ANSWER])
    assert list(map(len, done.turns)) == [1, 2, 1]


def test_an_agent_task_spans_several_turns_and_its_tool_answers_in_the_last(run):
    done = run(
        "livekit", "typed", 4, script=[Call("ask_name", {}), ANSWER, ANSWER, Call("named", {"name": "x"}), ANSWER]
    )
    assert done.column("agent") == [["desk", "naming"], ["naming"], ["naming", "desk"], ["desk"]]
    [(first_end,), *_] = values("SELECT started_s + duration_ms / 1000 FROM turn_events ORDER BY started_s, 1 DESC")
    assert first_end < done.turns[1][0]["started_s"]


@BOTH
def test_a_message_that_is_sent_on_hearing_an_answer_is_a_new_turn(run, framework):
    assert run(framework, "reacting", 5, script=[ANSWER]).column("cause") == [["first"]] * 5


def test_a_summary_is_marked_and_is_in_the_last_turn(run):
    done = run("pipecat", "summarised", script=[ANSWER])
    assert done.column("summariser") == [[False]] * 3 + [[False, True]]


def test_what_the_agent_says_unprompted_is_not_charged_to_the_last_input(run):
    done = run("livekit", "unprompted", script=[*[LOOKUP] * 3, ANSWER])
    assert done.column("agent") == [["desk"] * 3, ["desk"], ["billing"]]


def test_livekits_retries_name_it_and_a_stop_does_not_wait_for_the_next(run):
    """Its first retry comes at once, and the second after 100 seconds."""
    done = run("livekit", "typed", 2, 100, script=[LOOKUP, Fail(500), Fail(500), ANSWER])
    assert done.outcomes == ["stopped", "answered"]
    assert done.column("cause") == [["first", "tool_result", "resend"], ["first"]]
    assert done.column("layer")[0][-1] == "livekit"
    assert values("SELECT max(duration_ms) < 100000 FROM turns") == [(True,)]
    assert "max_retry in llm_conn_options" in json.dumps(json.loads(turnmeter("report", "--json").stdout)["findings"])


def test_pipecats_retry_names_it(run):
    done = run("pipecat", "impatient", script=[Raw([HOLD], delay=30), ANSWER])
    assert (done.column("cause"), done.column("layer")) == ([["first", "resend"]], [[None, "pipecat"]])


def test_a_stop_does_not_count_against_a_model_that_has_a_fallback(run):
    done = run("livekit", "with_fallback", 2, script=[*[LOOKUP] * 3, ANSWER])
    assert done.outcomes == ["stopped", "answered"]


def test_asking_again_for_a_runs_output_is_a_reask(run):
    done = run("livekit", "structured", script=[ANSWER, ANSWER, ANSWER, Call("named", {"name": "x"})])
    assert done.outcomes == ["answered"]
    assert done.column("cause") == [["first"], ["first", "reask", "reask"]]


def test_a_turn_that_the_program_marks_is_the_turn(run):
    run("livekit", "marked", script=[LOOKUP, ANSWER])
    assert values("SELECT turn_name, calls, labels['tenant'] FROM turns ORDER BY started_at") == [
        ("chat", 2, "acme"),
        ("chat", 1, "acme"),
    ]
    assert sessions() == [2]


def test_sessions_side_by_side_are_kept_apart(run):
    run("livekit", "two_sessions", script=[ANSWER])
    assert sessions() == [2, 2]


def test_a_pipecat_tool_is_timed_however_it_answers(run):
    run("pipecat", "typed", 2, script=[Call("lookup_later", {}), Call("fail", {}), ANSWER, Call("hang_up", {})])
    rows = query("SELECT * FROM tool_runs ORDER BY started_at")
    assert [(row["tool"], row["error_type"] is not None, row["estimated"]) for row in rows] == [
        ("lookup_later", False, False),
        ("fail", True, False),
        ("hang_up", False, False),
    ]
    assert rows[0]["duration_ms"] > 249
