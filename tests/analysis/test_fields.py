"""A field is recorded only if a report uses it: changing its value must change what some report prints."""

import functools
import json
from contextlib import closing
from itertools import zip_longest

import pytest
from msgspec import NODEFAULT, Struct
from msgspec.structs import replace
from support import cache, deliveries, hops, proxy, spans, turnmeter
from support.events import PRICES, call, event, failed, text, turn, write

from turnmeter import analysis
from turnmeter.analysis.fields import recorded_fields
from turnmeter.events.calls import Amendment, Catalog, Compaction, DeclaredTool, ToolResult, Usage
from turnmeter.events.turns import Breach, Gap, Rejection, ToolRun
from turnmeter.events.voice import VoiceLatency
from turnmeter.prices.rates import RATE_NAMES
from turnmeter.store import Store

FIELDS = {f"{record.__name__}.{field.name}": (record, field) for record, field in recorded_fields()}
EVERY_RATE = '[[prices]]\nmodel = "every-rate"\n' + "".join(f"{k} = {n}e4\n" for n, k in enumerate(RATE_NAMES, 1))


def sample():
    """Events in which every field is set, and matters."""
    counts = {name: 900 - 45 * number for number, name in enumerate(Usage.__struct_fields__[3:])}
    sizes = dict.fromkeys(
        ("catalog_chars", "system_chars", "history_chars", "tool_result_chars", "new_input_chars"), 400
    )
    polled = {"host": "api.openai.com", "model": "gpt-5", "usage": Usage(input_tokens=10**6)}
    stages = dict.fromkeys(("transcription_ms", "end_of_turn_ms", "model_ms", "tools_ms", "synthesis_ms"), 100.0)
    return [
        failed(0, 429, source="otlp", agent="support", conversation_id="a"),
        call(1, cause="resend", layer="tenacity", provoked_by="429", wait_ms=900.0, conversation_id="a", **sizes),
        call(
            2,
            usage=Usage(input_tokens=9000, output_tokens=950, **counts),
            media_count=1,
            agent_message_chars=50,
            context_tokens=70,
        ),
        call(3, cause="reask", conversation_id="a", stop_reason="length", max_output_tokens=99, reported_cost_usd=3.0),
        call(4, (5000, 1), server_history=True, tool_calls=("search",), service_tier="flex", **sizes),
        call(5, cause="tool_result", tool_results=(ToolResult(tool="poll", chars=9, stock=True),) * 2, tool_count=1),
        call(6, cause="tool_result", tool_results=(ToolResult(tool="poll", chars=9, repeats=3),), catalog_id="c"),
        call(7, None, stream=True, first_byte_ms=50.0, first_token_ms=90.0, reply_chars=800),
        call(8, usage_by_model=(Usage(model="o3", input_tokens=7, output_tokens=7),), model="gpt-4o", host="gate"),
        call(9, compaction=Compaction(input_tokens=50, output_tokens=5, cleared_tokens=9), stable_prefix_chars=9),
        call(10, embedding=True, cause=None, cache_break="history_rewritten", rewritten_message=2),
        call(11, None, response_id="r1", turn_id="inner", turn_name="lookup", outer_turn_ids=("t1",)),
        call(-9, turn_id="t0", turn_name=None, inferred=True),
        event(Amendment, 12, response_id="r1", service_tier="flex", tool_calls=("fetch",), reply_chars=900),
        event(Amendment, 12, response_id="r2", stop_reason="completed", **polled),
        event(Amendment, 12, response_id="r3", error_type="server_error"),
        event(Amendment, 12, response_id="r4", model="claude-opus-5", region="us", usage=polled["usage"]),
        event(Amendment, 12, response_id="r5", reported_cost_usd=7.0),
        event(Amendment, 12, response_id="r7", host="gateway.example", model="gpt-4o", usage=polled["usage"]),
        event(
            Amendment, 12, response_id="r6", unpriced_item="guardrails", usage_by_model=(polled["usage"],), model="m"
        ),
        call(13, (10**6, 0), model="claude-opus-5", host=None, region="us", unpriced_item="code_container"),
        call(14, model="every-rate", usage=Usage(input_tokens=10**6, output_tokens=10**6, **counts)),
        event(
            Catalog,
            catalog_id="c",
            tools=(
                DeclaredTool(name="search", chars=90, deferred=True),
                DeclaredTool(name="web", chars=9, built_in=True),
            ),
        ),
        event(
            ToolRun, 4.6, turn_id="t1", tool="search", duration_ms=9.0, argument_chars=8, result_chars=7, error_type="E"
        ),
        event(Rejection, 2.6, turn_id="t1", error_type="ValidationError", fields=("age",), gave_up=True),
        event(Breach, 9.6, turn_id="t1", limit="calls", allowed=9, spent=10, stopped=True, scope="each session"),
        event(Breach, 9.7, turn_id="inner", limit="tokens", allowed=9, spent=10, stopped=False, overshot=True),
        call(
            12,
            summariser=True,
            cause="tool_result",
            wait_ms=40.0,
            tool_results=(ToolResult(chars=1, untimed=True),),
            session_id="s",
        ),
        event(VoiceLatency, turn_id="t1", duration_ms=900.0, from_detection=True, **stages),
        event(Gap, kind="lost", reason="disk_full", count=3),
        turn(-20, turn_id="resumed", event_id="first-end"),
        turn(-20, turn_id="resumed", resumes="first-end", duration_ms=2000.0),
        turn(11, turn_id="inner", turn_name="lookup", outer_turn_ids=("t1",), error_type="KeyError"),
        turn(duration_ms=13_000.0, error_type="BudgetExceeded", labels={"tenant": "a"}),
    ]


def changed(value, record, field):
    """The value, with the field at its default (or else at another value) wherever it occurs."""
    if isinstance(value, tuple):
        return tuple(changed(item, record, field) for item in value)
    if not isinstance(value, Struct):
        return value
    parts = {name: changed(getattr(value, name), record, field) for name in value.__struct_fields__}
    if isinstance(value, record):
        old = parts[field.name]
        if options := [option for option in getattr(field.kind, "values", ()) if field.default is NODEFAULT]:
            parts[field.name] = next(option for option in options if option != old)
        elif field.name == "event_id":
            parts[field.name] = "the same"
        else:
            other = (not old) if isinstance(old, bool) or field.default is not NODEFAULT else old + old
            parts[field.name] = other if field.default is NODEFAULT else field.default
    return replace(value, **parts)


def printed(events, folder, monkeypatch):
    monkeypatch.setenv("TURNMETER_DIR", str(folder / "data"))
    (folder / "turnmeter.toml").write_text(PRICES + EVERY_RATE)
    monkeypatch.setenv("TURNMETER_SETTINGS", str(folder / "turnmeter.toml"))
    write(*events)
    with Store.open() as store:
        yield text(analysis.report(store))
        if store.query("SELECT 1 FROM turns LIMIT 1"):
            yield text(analysis.receipt(store))


SAMPLES = [tuple(make()) for make in (sample, cache.sample, deliveries.sample, hops.sample, proxy.sample, spans.sample)]


@pytest.fixture(scope="module")
def matters(tmp_path_factory):
    """Whether changing the events in some way changes what is printed of any sample."""

    def outputs(events):
        with pytest.MonkeyPatch.context() as monkeypatch:
            yield from printed(events, tmp_path_factory.mktemp("fields"), monkeypatch)

    usual = functools.cache(lambda number: list(outputs(SAMPLES[number])))

    def differs(number, events):
        expected = usual(number)
        with closing(outputs(events)) as found:
            return any(new != old for new, old in zip_longest(found, expected))

    def check(change):
        pairs = enumerate(zip(SAMPLES, map(change, SAMPLES), strict=True))
        return any(new != old and differs(number, new) for number, (old, new) in pairs)

    return check


@pytest.mark.parametrize("name", sorted(FIELDS))
@pytest.mark.slow
def test_each_field_is_used_by_a_report(name, matters):
    assert matters(lambda events: changed(events, *FIELDS[name])), f"no report uses {name}, or no sample sets it"


def test_a_change_that_no_report_shows_is_told_apart(matters):
    """So the test above can fail."""
    assert not matters(lambda events: events[::-1])


def test_the_command_gives_each_field_a_question():
    tables = json.loads(turnmeter("fields", "--json").stdout)["tables"]
    questions = {f"{name}.{row['field']}": row["question"] for name, table in tables.items() for row in table["rows"]}
    assert questions.keys() == FIELDS.keys() > {"Call.cause", "Usage.input_tokens", "TurnEvent.agent"}
    assert all("?" in question for question in questions.values())
