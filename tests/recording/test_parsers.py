"""Each API's traps, as small exchanges of our own through a real client."""

import base64
import json
import struct
import zlib

import boto3
import httpx2
import ollama
import pytest
from google import genai
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from support import sql
from support.clients import user
from support.provider import Raw, sse

from turnmeter.wire.reply import OPENING_CHARS
from turnmeter.wire.request import Request
from turnmeter.wire.response import open_response

CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
GEMINI, INVOKE = "/v1beta/models/gemini-2.5-flash:generateContent", "/model/some.model/invoke"
ASK = {"model": "m", "messages": [user("hi")], "input": "hi"}
STREAMED = {**ASK, "stream": True}


def plain(document):
    return [json.dumps(document, indent=1).encode()]


def frame(name, payload, kind="event"):
    pairs = ((":message-type", kind), (f":{kind}-type", name), (":content-type", "application/json"))
    headers = b"".join(b"%c%b\x07%b%b" % (len(k), k.encode(), struct.pack(">H", len(v)), v.encode()) for k, v in pairs)
    body = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + body
    return message + struct.pack(">I", zlib.crc32(message))


def chunk(payload):
    return frame("chunk", {"bytes": base64.b64encode(json.dumps(payload).encode()).decode()})


def completion(usage=None, **message):
    return {"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage}


def delta(**fields):
    return {"choices": [{"delta": fields}]}


def fragment(index, name=None, id=None):
    return delta(tool_calls=[{"index": index, "id": id, "function": {"name": name, "arguments": "{"}}])


def claude(**usage):
    return {"type": "message", "model": "m", "content": [], "stop_reason": "end_turn", "usage": usage}


def claude_stream(start, *deltas):
    ends = ({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage} for usage in deltas)
    return sse({"type": "message_start", "message": {"model": "m", "usage": start}}, *ends, {"type": "message_stop"})


def gemini(parts=({"text": 'a "}" b'},), **usage):
    return {"candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}], "usageMetadata": usage}


def tokens(input, output, **more):
    return {"input_tokens": input, "output_tokens": output, **{f"{key}_tokens": n for key, n in more.items()}}


OVERLOADED = {"type": "error", "error": {"type": "overloaded_error", "message": "busy"}}
CLAUDE_OPENS = claude_stream({"input_tokens": 25, "output_tokens": 1})[:1]
TEN_FIVE = {"prompt_tokens": 10, "completion_tokens": 5}
ITERATIONS = [{"type": "compaction", **tokens(180_000, 3500)}, {"type": "message", **tokens(23_000, 1000)}]

CASES = {
    "anthropic adds the cache to its input": (
        MESSAGES,
        ASK,
        plain(
            claude(
                **tokens(5, 1),
                cache_read_input_tokens=900,
                cache_creation_input_tokens=95,
                cache_creation={"ephemeral_1h_input_tokens": 40},
            )
        ),
        {"usage": tokens(1000, 1, cache_read=900, cache_write=95, cache_write_1h=40)},
    ),
    "openai's input holds the cache": (
        CHAT,
        ASK,
        plain(
            completion(
                {
                    "prompt_tokens": 1000,
                    "completion_tokens": 120,
                    "prompt_tokens_details": {"cached_tokens": 900},
                    "completion_tokens_details": {"reasoning_tokens": 100},
                }
            )
        ),
        {"usage": tokens(1000, 120, cache_read=900, reasoning=100)},
    ),
    "gemini's thoughts and tool prompts are added": (
        GEMINI,
        {},
        plain(gemini(promptTokenCount=7, toolUsePromptTokenCount=3, candidatesTokenCount=20, thoughtsTokenCount=100)),
        {"usage": tokens(10, 120, reasoning=100), "model": "gemini-2.5-flash"},
    ),
    "thinking shown only in the total": (
        CHAT,
        ASK,
        plain(completion({**TEN_FIVE, "total_tokens": 40})),
        {"usage": tokens(10, 30)},
    ),
    "a decision": (
        "/v1/decisions",
        {"model": "m", "input": "hi", "questions": [{"type": "predicate", "instructions": "Is it a greeting?"}]},
        plain({"model": "m", "answers": [{"name": "greeting"}], "usage": tokens(70, 3)}),
        {"usage": tokens(70, 3), "outcome": None},
    ),
    "a thread that began elsewhere": (
        MESSAGES,
        {**ASK, "thread": {"type": "continue", "previous_message_id": "msg_1"}},
        plain(claude(**tokens(5, 1))),
        {"server_history": True, "tool_count": None},
    ),
    "running totals are not summed": (
        MESSAGES,
        STREAMED,
        claude_stream(tokens(25, 1), {"output_tokens": 8}, {"output_tokens": 15}),
        {"usage": tokens(25, 15)},
    ),
    "input that first comes last": (MESSAGES, STREAMED, claude_stream({}, tokens(25, 15)), {"usage": tokens(25, 15)}),
    "usage after the finish": (
        CHAT,
        STREAMED,
        sse(completion(), {"choices": [], "usage": TEN_FIVE}, "[DONE]"),
        {"usage": tokens(10, 5)},
    ),
    "no usage is unknown": (
        CHAT,
        STREAMED,
        sse(delta(content="abc"), "[DONE]"),
        {"usage": None, "outcome": None, "reply_chars": 3},
    ),
    "zero is zero": (
        CHAT,
        ASK,
        plain(completion({"prompt_tokens": 0, "completion_tokens": 0})),
        {"usage": tokens(0, 0)},
    ),
    "compaction is billed but is not context": (
        MESSAGES,
        ASK,
        plain(claude(**tokens(23_000, 1000), iterations=ITERATIONS)),
        {"usage": tokens(203_000, 4500), "context_tokens": 23_000, "compaction": tokens(180_000, 3500)},
    ),
    "an advisor is billed to its own model": (
        MESSAGES,
        ASK,
        plain(claude(**tokens(9, 1), iterations=[{"type": "advisor_message", "model": "big", **tokens(50, 5)}])),
        {"usage": tokens(9, 1), "usage_by_model": [{"model": "m", **tokens(9, 1)}, {"model": "big", **tokens(50, 5)}]},
    ),
    "a named error in a 200": (
        MESSAGES,
        STREAMED,
        CLAUDE_OPENS + sse(OVERLOADED),
        {"outcome": "error", "error_type": "overloaded_error", "usage": {"input_tokens": 25}},
    ),
    "an unnamed error in a 200": (
        MESSAGES,
        STREAMED,
        CLAUDE_OPENS + sse(json.dumps(OVERLOADED)),
        {"outcome": "error", "error_type": "overloaded_error"},
    ),
    "an error that is not JSON": (
        CHAT,
        STREAMED,
        [b"event: error\ndata: it broke\n\n"],
        {"outcome": "error", "error_type": "error"},
    ),
    "an error beside usage": (
        CHAT,
        STREAMED,
        [b": hello\n\n", *sse({"usage": TEN_FIVE, "error": {"code": 502, "message": "x"}})],
        {"outcome": "error", "usage": tokens(10, 5)},
    ),
    "a 200 that is no completion": (
        CHAT,
        ASK,
        plain({"echo": 1}),
        {"outcome": "error", "error_type": "invalid_response"},
    ),
    "data over several lines, with CRLF": (
        CHAT,
        STREAMED,
        [b'data: {"choices": [],\r\ndata: "usage": %b}\r\n\r\ndata: [DONE]\r\n\r\n' % json.dumps(TEN_FIVE).encode()],
        {"usage": tokens(10, 5)},
    ),
    "groq's usage counts once": (
        CHAT,
        STREAMED,
        sse({**completion(TEN_FIVE), "x_groq": {"usage": TEN_FIVE}}),
        {"usage": tokens(10, 5)},
    ),
    "mistral's cache": (
        CHAT,
        ASK,
        plain(completion({**TEN_FIVE, "num_cached_tokens": 4}, content=[{"type": "text", "text": "ab"}])),
        {"usage": tokens(10, 5, cache_read=4), "reply_chars": 2},
    ),
    "a reported cost with the user's own key": (
        CHAT,
        ASK,
        plain(completion({**TEN_FIVE, "cost": 0, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.25}})),
        {"reported_cost_usd": 0.25},
    ),
    "streamed tool calls": (
        CHAT,
        STREAMED,
        sse(
            fragment(0, "a", "1"), fragment(0), fragment(0, "a"), fragment(1, "a", "2"), fragment(0, "b", "3"), "[DONE]"
        ),
        {"tool_calls": ["a", "a", "b"]},
    ),
    "the old function_call": (
        CHAT,
        {**ASK, "functions": [{"name": "f"}]},
        plain(completion(function_call={"name": "f", "arguments": "{}"})),
        {"tool_calls": ["f"], "tool_count": 1},
    ),
    "a made-up name that is a sentence": (
        CHAT,
        ASK,
        plain(completion(tool_calls=[{"function": {"name": "tell Ada the code"}}])),
        {"tool_calls": ["(invalid name)"]},
    ),
    "text completions": (
        "/v1/completions",
        {"model": "m", "prompt": "hi", "max_tokens": 5},
        plain({"choices": [{"text": "abc", "finish_reason": "length"}], "usage": TEN_FIVE}),
        {"stop_reason": "length", "max_output_tokens": 5, "reply_chars": 3},
    ),
    "an incomplete response": (
        RESPONSES,
        ASK,
        plain({"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}, "usage": tokens(3, 4)}),
        {"stop_reason": "max_output_tokens", "outcome": None},
    ),
    "a failed response": (
        RESPONSES,
        STREAMED,
        sse({"type": "response.failed", "response": {"status": "failed", "error": {"code": "server_error"}}}),
        {"outcome": "error", "error_type": "server_error"},
    ),
    "the provider's own tools are not the program's": (
        RESPONSES,
        ASK,
        plain(
            {
                "status": "completed",
                "usage": tokens(3, 4),
                "output": [
                    {"type": "web_search_call"},
                    {"type": "mcp_call", "name": "x"},
                    {"type": "tool_search_call", "execution": "client"},
                    {"type": "function_call", "name": "f"},
                ],
            }
        ),
        {"tool_calls": ["tool_search", "f"], "usage": {**tokens(3, 4), "web_searches": 1}},
    ),
    "gemini's array, whose last count wins": (
        GEMINI.replace(":g", ":streamG"),
        {},
        plain([gemini(promptTokenCount=15), gemini(promptTokenCount=13)]),
        {"usage": tokens(13, 0), "reply_chars": 14, "stream": True},
    ),
    "a blocked prompt": (
        GEMINI,
        {},
        plain({"promptFeedback": {"blockReason": "SAFETY"}, "usageMetadata": {"promptTokenCount": 4}}),
        {"stop_reason": "SAFETY", "usage": tokens(4, 0)},
    ),
    "claude on vertex": (
        "/v1/projects/p/locations/l/publishers/anthropic/models/claude-x@1:streamRawPredict",
        {"anthropic_version": "v", "messages": [user("hi")]},
        claude_stream(tokens(5, 1), {"output_tokens": 8}),
        {"usage": tokens(5, 8), "api": "anthropic"},
    ),
    "an arn names the model": (
        "/model/arn%3Aaws%3Abedrock%3Aprofile%2Fabc/converse",
        {"toolConfig": {"tools": [{"toolSpec": {"name": "f"}}, {"cachePoint": {}}]}},
        plain(
            {
                "stopReason": "end_turn",
                "usage": {
                    "inputTokens": 3,
                    "outputTokens": 1,
                    "cacheReadInputTokens": 7,
                    "cacheReadInputTokenCount": 7,
                },
            }
        ),
        {"model": "arn:aws:bedrock:profile/abc", "usage": tokens(10, 1, cache_read=7), "tool_count": 1},
    ),
    "llama through invoke": (
        INVOKE + "-with-response-stream",
        {"prompt": "hi"},
        [
            chunk({"generation": "ab"}),
            chunk(
                {
                    "stop_reason": "stop",
                    "amazon-bedrock-invocationMetrics": {"inputTokenCount": 6, "outputTokenCount": 2},
                }
            ),
        ],
        {"usage": tokens(6, 2), "stop_reason": "stop", "reply_chars": 2},
    ),
    "claude through invoke": (
        INVOKE + "-with-response-stream",
        {"anthropic_version": "v", "messages": [user("hi")]},
        [
            chunk(json.loads(event.partition(b"data: ")[2]))
            for event in claude_stream(tokens(5, 1), {"output_tokens": 8})
        ],
        {"usage": tokens(5, 8), "model": "some.model", "outcome": None},
    ),
    "embeddings": (
        "/v1/embeddings",
        ASK,
        plain({"data": [], "usage": {"total_tokens": 8}}),
        {"usage": {"input_tokens": 8}, "embedding": True, "cause": None, "turn_id": None},
    ),
    "vertex embeddings": (
        "/v1/models/text-embedding-005:predict",
        {"instances": [{}]},
        plain({"predictions": [{"embeddings": {"statistics": {"token_count": 4}}}] * 2}),
        {"usage": {"input_tokens": 8}},
    ),
}


@pytest.mark.parametrize(("path", "request_body", "chunks", "expected"), CASES.values(), ids=CASES)
def test_an_exchange_gives_its_facts(provider, recorded, path, request_body, chunks, expected):
    provider.play(Raw(chunks))
    httpx2.post(provider.url + path, json=request_body, verify=False)
    [call] = recorded()
    assert {key: call.get(key) for key in expected} == expected


@given(st.sampled_from([case for case in CASES.values() if case[0] in (CHAT, MESSAGES)]), st.data())
def test_where_a_body_is_split_makes_no_difference(case, data):
    def read(chunks):
        response = open_response(Request("anthropic" if case[0] == MESSAGES else "openai-chat"), 200, {}, None)
        for piece in chunks:
            response.feed(piece)
        return response.end()

    body = b"".join(case[2])
    cuts = sorted(data.draw(st.lists(st.integers(0, len(body)))))
    assert read(body[a:b] for a, b in zip([0, *cuts], [*cuts, len(body)], strict=True)) == read([body])


EXTRAS = [
    {"choices": [{"index": 1, "delta": {"content": "another choice"}}]},
    {"choices": [{"delta": {"content": "last"}, "finish_reason": "length"}]},
    {"choices": [{"delta": {"content": "both", "reasoning_content": "hm"}}]},
    {**delta(content="billed"), "usage": TEN_FIVE},
    {**delta(content="failed"), "error": {"code": "busy"}},
    fragment(0, "look", "call_1"),
]


@given(st.lists(st.sampled_from([delta(content=" word")] * 9 + EXTRAS), max_size=150))
def test_deltas_that_are_read_in_batches_tell_the_same(chunks):
    def read(pieces):
        response = open_response(Request("openai-chat", stream=True), 200, {}, None)
        for piece in pieces:
            response.feed(piece)
        reply = response.end()
        return replace(reply, opening=reply.opening[:OPENING_CHARS])

    events = [b"data: %b\n\n" % json.dumps({"id": "1", "model": "m", **each}).encode() for each in chunks]
    assert read(events) == read([b"".join(events)])


def bedrock(provider):
    keys = {"aws_access_key_id": "k", "aws_secret_access_key": "k"}
    return boto3.client("bedrock-runtime", endpoint_url=provider.url, region_name="us-east-1", **keys)


@pytest.mark.parametrize("fails", [False, True])
def test_a_converse_stream_through_boto3(provider, recorded, fails):
    start = frame("contentBlockStart", {"start": {"toolUse": {"name": "f", "toolUseId": "1"}}, "contentBlockIndex": 0})
    ending = [
        frame("messageStop", {"stopReason": "tool_use"}),
        frame("metadata", {"usage": {"inputTokens": 3, "outputTokens": 2}}),
    ]
    provider.play(Raw([start, *([frame("throttlingException", {"message": "x"}, "exception")] if fails else ending)]))
    client = bedrock(provider)
    stream = client.converse_stream(modelId="m", messages=[{"role": "user", "content": [{"text": "hi"}]}])["stream"]
    if fails:
        with pytest.raises(client.exceptions.ClientError):
            list(stream)
    else:
        assert len(list(stream)) == 3
    [call] = recorded()
    assert call["tool_calls"] == ["f"]
    assert (call.get("usage"), call.get("error_type")) == (
        (None, "throttlingException") if fails else (tokens(3, 2), None)
    )


def test_invoke_takes_usage_from_headers_when_the_body_has_none(provider, recorded):
    meter = {"x-amzn-bedrock-input-token-count": "6", "x-amzn-bedrock-output-token-count": "2"}
    provider.play(Raw(plain({"outputs": [{"text": "ab", "stop_reason": "stop"}]}), headers=meter))
    assert json.load(bedrock(provider).invoke_model(modelId="mistral.x", body='{"prompt": "hi"}')["body"])["outputs"]
    assert recorded.column("usage") == [tokens(6, 2)]


def test_ollama_through_its_own_client(provider, recorded):
    last = {"response": "", "done": True, "done_reason": "stop", "prompt_eval_count": 4, "eval_count": 2}
    provider.play(Raw([json.dumps(line).encode() + b"\n" for line in ({"response": "ab", "done": False}, last)]))
    assert len(list(ollama.Client(provider.url).generate("m", "hi", stream=True))) == 2
    assert [(call["usage"], call["reply_chars"]) for call in recorded()] == [(tokens(4, 2), 2)]


def test_gemini_interactions_through_its_own_client(provider, recorded):
    usage = {"total_input_tokens": 9, "total_output_tokens": 2, "total_thought_tokens": 5}
    step = {"type": "function_call", "id": "c1", "name": "f", "arguments": {}}
    reply = {"id": "i1", "status": "requires_action", "steps": [step], "usage": usage}
    provider.play(Raw(plain(reply), headers={"content-type": "application/json"}))
    with genai.Client(api_key="k", vertexai=False, http_options={"base_url": provider.url}) as client:
        client.interactions.create(model="gemini-2.5-flash", input="hi")
        result = {"type": "function_result", "call_id": "c1", "name": "f", "result": "sunny"}
        client.interactions.create(model="gemini-2.5-flash", input=[result], previous_interaction_id="i1")
    assert recorded.turns() == [["first", "tool_result"]]
    assert (recorded()[0]["usage"], recorded()[0]["tool_calls"]) == (tokens(9, 7, reasoning=5), ["f"])


def test_a_background_response_is_one_call_billed_once(provider, recorded):
    queued = {"id": "resp_1", "model": "m", "status": "queued", "background": True}
    done = {**queued, "status": "completed", "usage": tokens(30, 7)}
    provider.play(
        *(Raw(plain(each)) for each in (queued, queued, done, done, {**done, "id": "resp_2", "background": False}))
    )
    httpx2.post(provider.url + RESPONSES, json={**ASK, "background": True})
    for name in ("resp_1", "resp_1", "resp_1", "resp_2"):
        httpx2.get(f"{provider.url}{RESPONSES}/{name}")
    assert sql("SELECT input_tokens, stop_reason, outcome FROM calls") == [
        {"input_tokens": 30, "stop_reason": "completed", "outcome": "ok"}
    ]


def test_the_input_is_split_by_size_and_adds_up(provider, recorded):
    tools = [{"type": "function", "function": {"name": "f", "description": "d" * 340}}]
    call = {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "f", "arguments": "a" * 40}}]}
    picture = {"type": "image_url", "image_url": {"url": "data:" + "A" * 9000}}
    messages = [
        {"role": "system", "content": "s" * 200},
        user("u" * 60),
        call,
        {"role": "tool", "tool_call_id": "1", "content": "r" * 800},
        user([{"type": "text", "text": "n" * 20}, picture]),
    ]
    provider.play(Raw(plain(completion({"prompt_tokens": 1380, "completion_tokens": 1}))))
    httpx2.post(provider.url + CHAT, json={"model": "m", "messages": messages, "tools": tools})
    parts = "catalog_tokens, system_tokens, history_tokens, tool_result_tokens, new_input_tokens, media_tokens"
    assert [list(row.values()) for row in sql(f"SELECT {parts} FROM calls")] == [[100, 50, 25, 200, 5, 1000]]
