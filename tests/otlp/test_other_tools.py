"""Spans of tools that use names of their own. They are written here from each tool's source or docs."""

import json

import pytest
from support.events import values
from support.spans import chat, imported, request, span, totals

COUNTS = "SELECT model, input_tokens, output_tokens, cache_read_tokens, cache_write_tokens FROM calls"
CHAT = {"gen_ai.request.model": "m", "gen_ai.usage.input_tokens": 1000, "gen_ai.usage.output_tokens": 20}
CALLS = {
    "Sentry": CHAT
    | {"gen_ai.operation.name": "responses"}
    | {"gen_ai.usage.input_tokens.cached": 900, "gen_ai.usage.input_tokens.cache_write": 50},
    "Vercel": {"ai.operationId": "ai.streamText.doStream", "ai.model.id": "m"}
    | {"ai.usage.inputTokens": 1000, "ai.usage.outputTokens": 20, "ai.usage.cachedInputTokens": 900}
    | {"ai.usage.inputTokenDetails.cacheWriteTokens": 50},
    "Spring AI": {name: str(value) for name, value in CHAT.items()}
    | {"gen_ai.usage.cache_read.input_tokens": "900", "gen_ai.usage.cache_creation.input_tokens": "50"},
}


@pytest.mark.parametrize("attributes", CALLS.values(), ids=CALLS)
def test_a_call_is_read_in_full(attributes):
    imported(request(span(attributes)))
    assert values(COUNTS) == [("m", 1000, 20, 900, 50)]


def test_vercels_totals_are_not_added_to_its_calls():
    outer = span(CALLS["Vercel"] | {"ai.operationId": "ai.streamText"}, seconds=9)
    tool = span({"ai.operationId": "ai.toolCall", "ai.toolCall.name": "stock"}, 2, parent=outer)
    imported(request(span(CALLS["Vercel"], parent=outer), tool, outer))
    assert values("SELECT calls, input_tokens, duration_ms FROM turns") == [(1, 1000, 9000)]
    assert values("SELECT tool FROM tool_runs") == [("stock",)]


@pytest.mark.parametrize("operation", ["execute_tool", "framework"])
def test_spring_names_its_tool(operation):
    imported(request(span({"gen_ai.operation.name": operation, "spring.ai.tool.definition.name": "stock"})))
    assert values("SELECT tool FROM tool_runs") == [("stock",)]


def test_claude_code():
    root = span({}, seconds=9, name="claude_code.interaction")
    counts = {"input_tokens": 950, "output_tokens": 20, "cache_read_tokens": 40, "cache_creation_tokens": 10}
    tool = span({"tool_name": "Bash"}, 2, parent=root, name="claude_code.tool")
    inner = span({"gen_ai.operation.name": "execute_tool"}, 2, parent=tool, name="claude_code.tool.execution")
    summed = span({"model": "m", **counts}, name="the application's own total")
    imported(
        request(span({"model": "m", **counts}, parent=root, name="claude_code.llm_request"), inner, tool, root, summed)
    )
    assert values(COUNTS) == [("m", 1000, 20, 40, 10)]
    assert values("SELECT tool FROM tool_runs") == [("Bash",)]
    assert values("SELECT duration_ms FROM turns") == [(9000,)]


def test_codex_names_the_model_around_each_response():
    root = span({"model": "m", "codex.turn.token_usage.input_tokens": 2000}, seconds=9, name="session_task.turn")
    review = span({"model": "small"}, 4, 3, parent=root)
    counts = {"gen_ai.usage.input_tokens": 1000, "gen_ai.usage.output_tokens": 20, "codex.usage.total_tokens": 1020}
    imported(request(span(counts, 1, parent=root), span(counts, 5, parent=review), review, root))
    assert values("SELECT model, input_tokens FROM calls ORDER BY n") == [("m", 1000), ("small", 1000)]


def test_logfires_streams_count_once_however_they_are_batched():
    opened = [chat(None, at=at, seconds=0.3, trace=n) for n, at in enumerate((0, 1, 20), 1)]  # the last is never read
    logs = [chat(at=at, seconds=0, trace=n) for n, at in enumerate((5, 6), 4)]
    for each in (*logs, *opened):
        imported(request(each, scope="logfire.openai"))
    assert totals() == (3, 200, 40)
    assert values("SELECT count(*) FROM calls WHERE usage_missing") == [(1,)]


@pytest.mark.parametrize(
    ("more", "usd"),
    [
        ({"gen_ai.request.model": "gpt-audio", "gen_ai.usage.audio.input_tokens": 1000}, 0.032),
        ({"llm.cost.total": 0.25}, 0.25),
        ({"llm.cost.total": 0.0}, None),
        ({"gen_ai.request.model": "claude-opus-5", "anthropic.usage.compaction.input_tokens": 9000}, 0.05),
        ({"gen_ai.request.model": "claude-opus-5", "anthropic.message.stop_details.category": "cyber"}, 0),
        ({"gen_ai.system": "ollama"}, 0),
    ],
)
def test_what_a_span_bills_is_priced(more, usd):
    imported(request(chat((1000, 0), more)))
    assert values("SELECT cost_usd FROM calls") == [(pytest.approx(usd),)]


@pytest.mark.parametrize(
    "respell",
    [
        lambda text: f'{{"trace": {text}}}',
        lambda text: text.replace("resourceSpans", "batches").replace("scopeSpans", "instrumentationLibrarySpans"),
        lambda text: text.replace("resourceSpans", "resource_spans").replace("TimeUnixNano", "_time_unix_nano"),
    ],
    ids=["Tempo's API", "Tempo's download", "snake case"],
)
def test_other_spellings_of_a_request(respell):
    imported(respell(json.dumps(request(chat()), indent=1)).encode())
    assert totals() == (1, 100, 20)
