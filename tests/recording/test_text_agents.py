"""Agents whose tool loops are plain text on the wire."""

import asyncio
from importlib import import_module

import pytest
from support.clients import ask, openai_client, user
from support.planted import assert_no_marker, stored_bytes, text
from support.provider import Call, Fail, Say

import turnmeter

WEATHER = Call("weather", {"city": "Paris"})


def weather(city: str) -> str:
    """The weather in a city.

    Args:
        city: Its name.
    """
    return "sunny"


@pytest.fixture
def two_calls_a_turn(data_dir):
    (data_dir.parent / "turnmeter.toml").write_text("[[budgets]]\nmax_calls = 2\n")


@pytest.mark.parametrize(
    ("reply", "turns"),
    [("Thought: look\nAction: weather", [["first", "tool_result"]]), ("What did you see?", [["first"], ["first"]])],
)
def test_an_observation_continues_the_turn_of_an_action(provider, recorded, reply, turns):
    provider.play(Say(reply))
    ask(client := openai_client(provider))
    ask(client, messages=[user("hello"), {"role": "assistant", "content": reply}, user("Observation: sunny")])
    assert recorded.turns() == turns


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("reply", ["Thought: look\nAction: weather\nAction Input: {}", "Thought: hm"])
def test_a_llamaindex_react_loop_is_held_to_its_budget(provider, two_calls_a_turn, recorded, reply):
    from llama_index.core.agent.workflow import ReActAgent
    from llama_index.llms.openai import OpenAI

    async def main():
        await ReActAgent(tools=[weather], llm=OpenAI("gpt-4o", api_base=provider.url, api_key="key")).run("hello")

    provider.play(Say(reply))
    with pytest.raises(turnmeter.BudgetExceeded):
        asyncio.run(main())
    assert recorded.turns() == [["first", "tool_result" if "Action" in reply else "reask"]]


def test_each_smolagents_run_is_a_turn_that_a_budget_holds(provider, two_calls_a_turn, recorded):
    import smolagents

    model = smolagents.OpenAIServerModel("gpt-4o", api_base=provider.url, api_key="key")
    agent = smolagents.ToolCallingAgent([smolagents.tool(weather)], model, name="helper", verbosity_level=-1)
    provider.play(WEATHER, Call("final_answer", {"answer": "done"}), Call("no_such_tool", {}))
    assert agent.run("hello") == "done"
    with pytest.raises(turnmeter.BudgetExceeded):
        list(agent.run("and then?", reset=False, stream=True))
    assert recorded.turns() == [["first", "tool_result"], ["first", "first"]]
    assert recorded.column("agent") == ["helper"] * 4


def test_no_text_of_a_smolagents_run_is_stored(provider, recorded, data_dir):
    import smolagents

    model = smolagents.OpenAIServerModel("gpt-4o", api_base=provider.url, api_key=text("key"))
    agent = smolagents.ToolCallingAgent([smolagents.tool(weather)], model, verbosity_level=-1)
    agent.name = text("name")
    provider.play(Call("weather", {"city": text("arguments")}), Call("final_answer", {"answer": text("reply")}))
    assert agent.run(text("task")) == text("reply")
    assert recorded.turns() == [["first", "tool_result"]]
    assert_no_marker(stored_bytes(data_dir))


@pytest.fixture
def dspy(tmp_path, monkeypatch):
    monkeypatch.setenv("DSPY_CACHEDIR", str(tmp_path / "cache"))
    return import_module("dspy")


def dspy_model(dspy, provider):
    return dspy.LM("openai/gpt-4o", api_base=provider.url + "/v1", api_key="key", cache=False)


@pytest.mark.parametrize("awaited", [False, True])
def test_dspys_own_http_client_is_recorded_and_a_module_is_a_turn(provider, recorded, data_dir, dspy, awaited):
    provider.play(Fail(429), Say(f'{{"answer": "{text("reply")}"}}'))
    predict, question = dspy.Predict("question -> answer"), text("prompt")
    with dspy.context(lm=dspy_model(dspy, provider), adapter=dspy.JSONAdapter()):
        made = asyncio.run(predict.acall(question=question)) if awaited else predict(question=question)
    assert made.answer == text("reply")
    assert recorded.turns() == [["first", "resend"]]
    assert (recorded.column("turn_name"), recorded.column("layer")) == (["Predict"] * 2, [None, "dspy"])
    assert recorded()[1]["usage"]["input_tokens"] == 100
    assert_no_marker(stored_bytes(data_dir))


def test_a_refusal_comes_straight_through_dspy(provider, two_calls_a_turn, recorded, dspy):
    provider.play(Fail(429))
    model = dspy_model(dspy, provider)
    for _ in range(2):  # before its backoff, and then before its request
        with pytest.raises(turnmeter.BudgetExceeded):
            model("hello")
    assert len(provider.requests) == 2
