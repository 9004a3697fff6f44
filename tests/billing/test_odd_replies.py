"""An odd field costs that field, and counts that contradict each other are reconciled."""

import copy
import json

import httpx2
import pytest
from support.clients import anthropic_client, ask, openai_client
from support.provider import Raw, sse
from support.replies import EXCHANGES, SAID, chat, cohere, converse, generated, message, plain
from support.spans import chat as chat_span
from support.spans import request

import turnmeter
from turnmeter.otlp import decoding, incoming

DROPPED = object()
ODD_VALUES = [DROPPED, None, -1, 7, 0.5, 10**30, True, "odd", [], [None, 1], {}, {"a": [1]}, float("nan"), "\ud83d"]
# The fields that each fact is read from.
SOURCES = {
    "model": "model modelVersion",
    "stop_reason": "finish_reason finishReason stop_reason stopReason done_reason status choices candidates delta"
    " index",
    "input_tokens": "usage usageMetadata billed_units prompt_tokens input_tokens promptTokenCount inputTokens"
    " total_input_tokens prompt_eval_count cache_read_input_tokens",
    "output_tokens": "usage usageMetadata billed_units completion_tokens output_tokens candidatesTokenCount"
    " outputTokens total_output_tokens eval_count",
}


def places(value, path=()):
    inner = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, each in inner:
        if isinstance(key, str):
            yield (*path, key)
        yield from places(each, (*path, key))


def altered(reply, path, value):
    holder = reply = copy.deepcopy(reply)
    for key in path[:-1]:
        holder = holder[key]
    if value is DROPPED:
        del holder[path[-1]]
    else:
        holder[path[-1]] = value
    return reply


def facts(call):
    return {name: {**call, **call.get("usage", {})}.get(name) for name in ("outcome", *SOURCES)}


@pytest.mark.parametrize("exchange", EXCHANGES.values(), ids=EXCHANGES)
def test_any_one_field_may_be_changed_dropped_or_retyped(provider, recorded, exchange):
    streamed = isinstance(exchange.reply, list)
    envelopes = [(0, "message"), (2, "response")] if streamed else []  # each holds a whole reply, and is no field
    changes = [(path, value) for path in places(exchange.reply) if path not in envelopes for value in ODD_VALUES]

    def raw(reply):
        if not streamed:
            return plain(reply)
        return Raw([f"data: {each if each == '[DONE]' else json.dumps(each)}\n\n".encode() for each in reply])

    provider.play(raw(exchange.reply), *(raw(altered(exchange.reply, *change)) for change in changes))
    with httpx2.Client() as client:
        for _ in provider.script:
            client.post(provider.url + exchange.path, json=exchange.request)
    whole, *found = map(facts, recorded())
    assert (whole["outcome"], whole["input_tokens"], whole["output_tokens"]) == (None, 1000, 100)
    for (path, value), each in zip(changes, found, strict=True):
        lost = {name for name in whole if each[name] != whole[name]}
        assert lost <= {name for name, fields in SOURCES.items() if path[-1] in fields.split()}, (path, value)


@pytest.mark.parametrize(
    ("sent", "made", "total", "read", "reasoned", "expected"),
    [
        pytest.param(900, 100, 1000, 800, 90, (900, 100), id="parts within their wholes"),
        pytest.param(20, 100, 5120, 5000, 0, (5020, 100), id="the cache only in the total"),
        pytest.param(900, 100, 1300, 300, 0, (1200, 100), id="a small cache only in the total"),
        pytest.param(20, 100, 120, 5000, 0, (5020, 100), id="the cache nowhere"),
        pytest.param(900, 100, 1050, 300, 50, (900, 150), id="reasoning only in the total"),
        pytest.param(20, 100, 5170, 5000, 50, (5020, 150), id="both only in the total"),
        pytest.param(900, 100, 1000, 0, 7000, (900, 7100), id="reasoning nowhere"),
        pytest.param(900, 10, 910, 0, 11, (900, 10), id="reasoning recounted"),
    ],
)
def test_replies_and_spans_are_reconciled_alike(provider, recorded, sent, made, total, read, reasoned, expected):
    counts = {"total_tokens": total, "cache_read_input_tokens": read, "reasoning_tokens": reasoned}
    provider.play(plain(chat(prompt_tokens=sent, completion_tokens=made, **counts)))
    ask(openai_client(provider))
    [usage] = recorded.column("usage")
    told = chat_span((sent, made), {f"gen_ai.usage.{name}": count for name, count in counts.items()})
    [span] = decoding.from_json(json.dumps(request(told)).encode())
    imported = incoming.event_of(span, "call").usage
    assert (
        (usage["input_tokens"], usage["output_tokens"]) == (imported.input_tokens, imported.output_tokens) == expected
    )


@pytest.mark.parametrize(
    ("last", "cached"),
    [
        ({"input_tokens": 0}, 4000),
        ({"input_tokens": 0, "cache_read_input_tokens": 0}, 4000),
        ({"input_tokens": 0, "cache_read_input_tokens": 4010}, 4010),  # no placeholder, but a recount
    ],
)
def test_a_late_zero_leaves_anthropics_counts(provider, recorded, last, cached):
    start = message(content=[], stop_reason=None, usage={"input_tokens": 10, "cache_read_input_tokens": 4000})
    end = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": last | {"output_tokens": 5}}
    provider.play(Raw(sse({"type": "message_start", "message": start}, end, {"type": "message_stop"})))
    list(anthropic_client(provider).messages.create(model="m", max_tokens=9, messages=SAID, stream=True))
    assert recorded.column("usage") == [{"input_tokens": 4010, "output_tokens": 5, "cache_read_tokens": cached}]


def test_a_late_zero_leaves_a_chat_streams_counts(provider, recorded):
    provider.play(Raw(sse(chat(cost=0.5), chat(prompt_tokens=0, completion_tokens=0, cost=0), "[DONE]")))
    list(ask(openai_client(provider), stream=True))
    [call] = recorded()
    assert (call["usage"], call["reported_cost_usd"]) == ({"input_tokens": 1000, "output_tokens": 100}, 0.5)


@pytest.mark.parametrize(
    ("api", "reply", "error_type"),
    [
        *(("chat", chat(finish=why), why) for why in ("network_error", "insufficient_system_resource", "abort")),
        ("anthropic", message(stop_reason="schema_enforcement_failed"), "schema_enforcement_failed"),
        ("gemini", generated(finishReason="MALFORMED_FUNCTION_CALL"), "MALFORMED_FUNCTION_CALL"),
        ("gemini", generated(finishReason=9, usage={"trafficType": 1}), "MALFORMED_FUNCTION_CALL"),
        ("converse", converse(stopReason="malformed_model_output"), "malformed_model_output"),
        ("cohere", cohere(finish_reason="TIMEOUT"), "TIMEOUT"),
    ],
)
def test_a_finish_reason_that_means_failure_is_a_failed_call(provider, recorded, api, reply, error_type):
    provider.play(plain(reply))
    for _ in range(2):
        httpx2.post(provider.url + EXCHANGES[api].path, json=EXCHANGES[api].request)
    assert [(call["outcome"], call["error_type"], call["usage"]["output_tokens"]) for call in recorded()] == [
        ("error", error_type, 100)
    ] * 2
    assert recorded.turns() == [["first", "resend"]]


def test_retries_after_such_a_reason_keep_to_the_budget(provider, recorded):
    provider.play(plain(chat(finish="content_filter")), plain(chat(finish="network_error")))
    client = openai_client(provider)
    with pytest.raises(turnmeter.BudgetExceeded), turnmeter.turn(max_calls=3):
        [ask(client) for _ in range(9)]
    assert recorded.column("outcome") == [None, "error", "error"]
