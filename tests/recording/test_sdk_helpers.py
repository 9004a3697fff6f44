"""The loops that SDKs run by themselves."""

import json

import anthropic
import pytest
from openai.lib.responses_tool_runner import RegisteredFunction, ResponsesToolRunner
from support.clients import CLAUDE, GPT, anthropic_client, openai_client, user
from support.planted import assert_no_marker, stored_bytes, text
from support.provider import Call, Raw, Say

import turnmeter

WEATHER = Call("weather", {"city": "Paris"})
ASKED = {"model": CLAUDE, "max_tokens": 9, "messages": [user("hello")]}


def whole(document):
    return Raw([json.dumps(document).encode()], headers={"content-type": "application/json"})


def stopped(reason, **details):
    usage, content = {"input_tokens": 5, "output_tokens": 1}, [{"type": "text", "text": "Once upon"}]
    message = {"id": "msg_a", "type": "message", "role": "assistant", "model": CLAUDE, "content": content}
    return whole({**message, "stop_reason": reason, "stop_details": {"type": reason, **details}, "usage": usage})


@anthropic.beta_tool
def weather(city: str) -> str:
    """The weather in a city."""
    return "sunny"


def test_anthropics_tool_runner_is_one_turn_with_the_tools_that_its_thread_holds(provider, recorded):
    provider.play(WEATHER, WEATHER, Say("done"))
    anthropic_client(provider).beta.messages.tool_runner(**ASKED, system="Be brief.", tools=[weather]).until_done()
    assert "tools" not in provider.requests[2].json
    assert recorded.turns() == [["first", "tool_result", "tool_result"]]
    assert (recorded.column("tool_count"), recorded.column("system_chars")) == ([1] * 3, [9] * 3)
    assert recorded.column("server_history") == [None, True, True]
    assert recorded.column("cache_break") == [None] * 3
    assert recorded()[1]["tool_results"] == [{"tool": "weather", "chars": 5, "untimed": True}]


def test_the_tools_of_a_thread_that_another_process_began_are_unknown(provider, recorded):
    thread = {"type": "continue", "previous_message_id": "msg_elsewhere"}
    anthropic_client(provider).beta.messages.create(**ASKED, thread=thread)
    assert recorded.column("tool_count") == [None]


def test_no_text_of_a_thread_is_stored(provider, recorded, data_dir):
    provider.play(Call("weather", {"city": text("arguments")}), Say(text("reply")))
    messages, asked = anthropic_client(provider).beta.messages, ASKED | {"messages": [user(text("prompt"))]}
    messages.tool_runner(**asked, system=text("system"), tools=[weather]).until_done()
    messages.create(**asked, thread={"type": "continue", "previous_message_id": text("id")})
    assert recorded.column("server_history") == [None, True, True]
    assert_no_marker(stored_bytes(data_dir))


@pytest.mark.parametrize("reason", ["max_tokens", "server_timeout"])
def test_a_reply_that_anthropic_resumes_is_one_turn(provider, recorded, reason):
    provider.play(stopped(reason, resumption={"type": "available", "token": "t"}), Say("a time"))
    resuming = anthropic.BetaAutoResumeMiddleware(max_resumes=1)
    anthropic_client(provider, middleware=[resuming]).beta.messages.create(**ASKED)
    assert recorded.turns() == [["first", "tool_result"]]


def test_a_refused_question_that_goes_to_another_model_is_a_fallback(provider, recorded):
    provider.play(stopped("refusal"), Say("done"))
    falling_back = anthropic.BetaRefusalFallbackMiddleware([{"model": "claude-sonnet-4-5"}])
    with anthropic.BetaFallbackState():
        anthropic_client(provider, middleware=[falling_back]).beta.messages.create(**ASKED)
    assert recorded.turns() == [["first", "fallback"]]
    assert recorded.column("provoked_by") == [None, "refusal"]


def test_openais_tool_runner_is_one_turn(provider, recorded):
    provider.play(WEATHER, Say("done"))
    tool = {"type": "function", "name": "weather", "parameters": {"type": "object"}, "strict": False}
    runner = ResponsesToolRunner(functions=[RegisteredFunction(tool, lambda arguments: "sunny")])
    runner.run(openai_client(provider), {"model": GPT, "input": "hello"})
    assert recorded.turns() == [["first", "tool_result"]]


def test_a_decision_is_a_call_that_a_budget_holds(provider, recorded, data_dir):
    def decide():
        questions = [{"type": "predicate", "instructions": text("question")}]
        client.decisions.create(model="gpt-6-luna", input=text("input"), questions=questions)

    usage = {"input_tokens": 70, "output_tokens": 3, "input_tokens_details": {"cached_tokens": 20}}
    provider.play(whole({"model": "gpt-6-luna", "answers": [{"name": text("answer")}], "usage": usage}))
    client = openai_client(provider)
    with pytest.raises(turnmeter.BudgetExceeded), turnmeter.turn(max_calls=1):
        decide(), decide()
    assert recorded.column("usage") == [{"input_tokens": 70, "output_tokens": 3, "cache_read_tokens": 20}]
    assert len(provider.requests) == 1
    assert_no_marker(stored_bytes(data_dir))
