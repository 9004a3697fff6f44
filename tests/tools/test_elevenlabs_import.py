"""ElevenLabs conversations, from files and from a stand-in for the API."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
from support import turnmeter
from support.cache import picked, read_report
from support.events import values
from support.planted import assert_no_marker, reading_outputs, stored_bytes, text

from turnmeter.errors import TurnmeterError
from turnmeter.store.imports import import_file


def answer(at, first_token_s, **fields):
    counts = {"input": 400, "input_cache_read": 6000, "input_cache_write": 0, "output_total": 30}
    usage = {name: {"tokens": tokens, "price": tokens / 1e6} for name, tokens in counts.items()}
    times = {"convai_llm_service_ttfb": first_token_s, "convai_llm_service_tt_last_sentence": 0.9}
    return {
        "role": "agent",
        "time_in_call_secs": at,
        "message": text("reply"),
        "llm_usage": {"model_usage": {"gemini-2.5-flash": usage}},
        "conversation_turn_metrics": {"metrics": {name: {"elapsed_time": value} for name, value in times.items()}},
        **fields,
    }


def conversation(number=1, **fields):
    def tool(name, **more):
        return {"request_id": f"{text('request')} {name}", "tool_name": name, "tool_has_been_called": True, **more}

    results = [
        tool("weather", result_value=text("result"), is_error=False, tool_latency_secs=0.25),
        tool("meetings", result_value="Tool Called.", is_error=False, tool_latency_secs=0),
        tool(text("made_up"), result_value=text("error"), is_error=True, error_type=text("type")),
    ]
    asked = [tool(result["tool_name"], params_as_json=json.dumps({"q": text("arguments")})) for result in results]
    return {
        "agent_id": "agent_phone",
        "agent_name": text("name"),
        "conversation_id": f"conv_{number}",
        "status": "done",
        "user_id": "PLANTED_user",
        "version_id": "agtvrsn_1",
        "metadata": {
            "start_time_unix_secs": 1_780_000_000 + 100 * number,
            "conversation_initiation_source": "swift_sdk",
            "phone_call": {"external_number": "PLANTED_number"},
        },
        "analysis": {"transcript_summary": text("summary")},
        "conversation_initiation_client_data": {"dynamic_variables": {"device": "PLANTED_variable"}},
        "transcript": [
            {"role": "agent", "time_in_call_secs": 0, "message": text("greeting"), "llm_usage": None},
            {"role": "user", "time_in_call_secs": 2, "message": text("question")},
            answer(4, 0.31, producing_llm=text("model")),
            {"role": "agent", "time_in_call_secs": 4, "tool_calls": asked},
            {"role": "agent", "time_in_call_secs": 4, "tool_results": results},
            answer(4, 0.42),
            {"role": "user", "time_in_call_secs": 9, "message": text("question")},
            answer(
                11, 0.2, llm_usage=None, conversation_turn_metrics={"convai_llm_service_ttfb": {"elapsed_time": 0.2}}
            ),
        ],
        **fields,
    }


def imported(content):
    Path("saved.json").write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    with Path("saved.json").open("rb") as file:
        counts = import_file(file)
    return counts.found, counts.added, counts.damaged


def test_the_first_audio_of_each_turn_keeps_elevenlabs_own_wait():
    def timed(entry, **seconds):
        metrics = {f"convai_{name}": {"elapsed_time": value} for name, value in seconds.items()}
        return entry | {"conversation_turn_metrics": {"metrics": metrics}}

    greeting, question, _, asked, results, reply, *_ = conversation()["transcript"]
    stages = {"turn_silence_before_initiation": 0.3, "llm_service_ttf_sentence": 0.5, "tts_service_ttfb": 0.1}
    transcript = [
        timed(greeting, ttf_audio_since_silence=0.2),
        *(question, timed(asked, llm_tool_request_generation_latency=0.4), results),
        *(timed(reply, ttf_audio_since_silence=1.7, **stages), timed(reply, ttf_audio_since_silence=9)),
        *(question, timed(reply, ttf_audio_since_silence=0.6, **stages)),
        *(question, timed(reply, ttf_audio_since_silence=0.7)),
        *(question, reply),
    ]
    imported(conversation(transcript=transcript))
    assert values("""
        SELECT duration_ms, end_of_turn_ms, model_ms, tools_ms, synthesis_ms, rest_ms
        FROM voice_latencies WHERE turn_id IN (SELECT turn_id FROM calls) ORDER BY started_at
    """) == [(1700, 300, 900, 250, 100, 150), (600, 300, 200, None, 100, 0), (700, None, None, None, None, 700)]


def test_a_conversation_gives_turns_calls_and_tool_runs():
    imported(conversation())
    assert values("""
        SELECT n, cause, input_tokens, cache_read_tokens, round(cost_usd, 9), first_token_ms, duration_ms, tool_calls
        FROM calls ORDER BY started_at
    """) == [
        (1, "first", 6400, 6000, 0.00643, 310, 900, ["weather", "meetings", "(invalid name)"]),
        (2, "tool_result", 6400, 6000, 0.00643, 420, 900, []),
        (1, "first", None, None, None, 200, None, []),
    ]
    assert values("SELECT tool, duration_ms, result_chars, error_type FROM tool_runs ORDER BY tool") == [
        ("(invalid name)", None, None, "tool_error"),
        ("meetings", None, None, None),
        ("weather", 250, len(text("result")), None),
    ]
    assert picked(read_report()[1]["mute_tools"], "tool returned_chars stock") == [("meetings", None, True)]


def test_usage_that_is_priced_only_in_part_is_priced_from_the_list():
    saved = conversation()
    saved["transcript"][2]["llm_usage"]["model_usage"]["gemini-2.5-flash"]["input"]["price"] = None
    imported(saved)
    assert values("SELECT price_basis = 'reported' FROM calls WHERE cost_usd > 0 ORDER BY started_at") == [
        (False,),
        (True,),
    ]
    assert read_report("cache")[1]["cache_use"][0]["saved_usd"] > 0


def test_no_text_is_kept(data_dir):
    imported(conversation())
    assert_no_marker(stored_bytes(data_dir) + reading_outputs())


def test_every_way_of_saving_gives_the_same_events_once():
    both = [conversation(1), conversation(2)]
    camel = re.sub(r'"(?!convai)\w+":', lambda key: re.sub("_(.)", lambda m: m[1].upper(), key[0]), json.dumps(both))
    assert imported(camel.encode()) == (12, 12, 0)
    assert values("SELECT sum(first_token_ms), sum(input_tokens) FROM calls") == [(1860, 25_600)]
    for content in (
        both,
        {"conversations": both},
        [{"type": "post_call_transcription", "data": each} for each in both],
        "\r\n\r\n".join(map(json.dumps, both)).encode("utf-8-sig"),
        "".join(json.dumps(each, indent=2, sort_keys=True) for each in both).encode("utf-16"),
    ):
        assert imported(content) == (12, 0, 0)


def test_a_damaged_conversation_is_counted_and_an_unfinished_one_waits():
    assert imported([conversation(1), conversation(2, transcript=7), conversation(3, status="in-progress")]) == (
        6,
        6,
        1,
    )
    assert imported(conversation(3)) == (6, 6, 0)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"conversations": [{"conversation_id": "c", "start_time_unix_secs": 1}]}, "without their transcripts"),
        (conversation(status="processing"), "no finished conversation"),
        (json.dumps(conversation()).encode()[:-9], "not valid JSON.*line 1"),
        (b"// saved\n" + json.dumps(conversation()).encode(), "not valid JSON"),
    ],
    ids=["list", "unfinished", "cut", "comment"],
)
def test_a_file_that_cannot_be_used_says_why(content, message):
    with pytest.raises(TurnmeterError, match=message):
        imported(content)


class StandIn(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        query, number = parse_qs(url.query), url.path.partition("/conv_")[2]
        if number == "7" and not vars(self.server).get("has_limited"):
            self.server.has_limited = True
            self.send_response(429)
            self.send_header("retry-after", "1")
            return self.end_headers()
        if number:
            body = conversation(int(number))
        else:
            page = int(query.get("cursor", ["0"])[0])
            listed = [{"conversation_id": f"conv_{4 * page + n}", "status": "done"} for n in range(4)]
            listed *= query["agent_id"] == ["agent_phone"]
            body = {"conversations": listed, "has_more": page < 2, "next_cursor": str(page + 1)}
        self.send_response(200 if self.headers["xi-api-key"] == "PLANTED_key" else 401)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())
        return None

    def log_message(self, *arguments):
        pass


@pytest.fixture
def api(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), StandIn) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("ELEVENLABS_BASE_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("ELEVENLABS_API_KEY", "PLANTED_key")
        yield
        server.shutdown()


@pytest.mark.usefixtures("api")
def test_every_page_of_an_agent_is_fetched_past_a_rate_limit_and_an_idle_agent_is_found(data_dir, monkeypatch):
    done = turnmeter("import", "elevenlabs:agent_phone", "elevenlabs:agent_watch")
    assert values("SELECT count(DISTINCT conversation_id) FROM calls") == [(12,)]
    assert_no_marker(stored_bytes(data_dir) + done.stdout + done.stderr)
    profiles = (f'[catalog.profiles.{name}]\nlive = "elevenlabs:agent_{name}"\n' for name in ("phone", "watch"))
    Path("turnmeter.toml").write_text("".join(profiles))
    assert read_report("tools")[0]["idle_profile"].evidence.endswith("none to watch.")
    monkeypatch.setenv("ELEVENLABS_API_KEY", "wrong")
    assert "401" in turnmeter("import", "elevenlabs:agent_phone", status=2).stderr


@pytest.mark.parametrize(("begun", "calls"), [(2, 3), (5, 4)])
def test_generations_that_were_dropped_are_billed_too(begun, calls):
    [(model, one)] = answer(0, 0)["llm_usage"]["model_usage"].items()
    counts = {name: {key: value * begun for key, value in part.items()} for name, part in one.items()}
    talk = conversation()
    talk["metadata"]["charging"] = {"llm_usage": {"initiated_generation": {"model_usage": {model: counts}}}}
    imported(talk)
    [found] = values("SELECT count(*), sum(input_tokens), sum(cost_usd) FROM calls")
    assert found == pytest.approx((calls, 6400 * begun, 0.00643 * begun))
