"""Turns, agents and tool runs from frameworks, with no code change."""

import asyncio
import json
import subprocess
import sys

import instructor
import openai
import pydantic_ai
import pytest
import tenacity
from agents import Runner, function_tool
from langchain.agents import create_agent
from langchain.agents.middleware import ModelRetryMiddleware
from langchain.agents.structured_output import ToolStrategy
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.tools import tool
from support import scenarios, sql
from support import turnmeter as command
from support.clients import CLAUDE, GPT, anthropic_client, ask, openai_client
from support.provider import Call, Fail, Say
from support.scenarios import DONE, INVALID, MESSAGES, PARIS, PROMPT, VALID, person_model, weather
from support.stacks import chat_model, openai_agent

import turnmeter

STATE = {"messages": MESSAGES}


def broken(city: str) -> str:
    """Fails."""
    raise KeyError(city)


def findings():
    return {each["rule"]: each for each in json.loads(command("report", "--json").stdout)["findings"]}


def tool_runs(recorded):
    return [
        (run["tool"], run.get("agent"), run.get("result_chars"), run.get("error_type")) for run in recorded("tool_run")
    ]


async def drain(events):
    async for _ in events:
        pass


@pytest.mark.parametrize(
    "run",
    [
        lambda agent: agent.invoke(STATE),
        lambda agent: list(agent.stream(STATE, stream_mode="messages")),
        lambda agent: asyncio.run(agent.ainvoke(STATE)),
        lambda agent: asyncio.run(drain(agent.astream_events(STATE))),
    ],
    ids=["invoke", "stream", "ainvoke", "astream_events"],
)
def test_a_langchain_agent_is_a_turn_with_its_tool_runs(provider, recorded, run):
    provider.play(PARIS, DONE)
    run(create_agent(chat_model(provider), tools=[weather], name="forecaster"))
    ask(openai_client(provider))
    assert recorded.turns() == [["first", "tool_result"], ["first"]]
    assert [(call.get("turn_name"), call.get("agent")) for call in recorded()] == [("forecaster",) * 2] * 2 + [
        (None,) * 2
    ]
    assert tool_runs(recorded) == [("weather", "forecaster", len("Sunny in Paris"), None)]
    assert recorded.column("turn_id", "tool_run") == recorded.column("turn_id", "turn")


def test_a_langchain_sub_agent_is_spend_of_its_own_in_the_marked_turn(provider, recorded):
    @tool
    def delegate() -> str:
        """Ask the expert."""
        return create_agent(chat_model(provider), name="expert").invoke(STATE)["messages"][-1].content

    provider.play(Call("delegate", {}), DONE)
    with turnmeter.turn("answer"):
        create_agent(chat_model(provider), tools=[delegate], name="lead").invoke(STATE)
    assert recorded.column("agent") == ["lead", "expert", "lead"]
    assert recorded.turns() == [["first", "first", "tool_result"]]
    assert recorded.column("turn_name", "turn") == ["answer"]


def test_concurrent_langchain_runs_are_separate_turns(provider, recorded):
    provider.play(lambda request: DONE if len(request.json["messages"]) > 1 else PARIS)
    asyncio.run(create_agent(chat_model(provider), tools=[weather]).abatch([STATE] * 6))
    assert recorded.turns() == [["first", "tool_result"]] * 6


@pytest.mark.parametrize("chained", [False, True])
def test_a_hand_written_tool_loop_around_langchain_is_one_turn(provider, recorded, chained):
    provider.play(PARIS, DONE)
    model = chat_model(provider).bind_tools([weather])
    runnable = (lambda messages: messages) | model if chained else model
    answer = runnable.invoke(MESSAGES)
    runnable.invoke([*MESSAGES, answer, tool(weather).invoke(answer.tool_calls[0])])
    assert recorded.turns() == [["first", "tool_result"]]
    assert recorded.column("turn_id", "tool_run") == recorded.column("turn_id")[:1]
    assert sql("SELECT calls FROM turns") == [{"calls": 2}]


def test_a_chain_that_calls_no_model_is_no_turn(recorded):
    ChatPromptTemplate.from_template("hello").invoke({})
    assert recorded("turn") == []


def test_the_tool_strategy_loop_is_stopped_whatever_its_error_text(provider, recorded):
    provider.play(Call("Person", INVALID))
    agent = create_agent(chat_model(provider), response_format=ToolStrategy(person_model(), handle_errors="No."))
    with pytest.raises(turnmeter.BudgetExceeded), turnmeter.turn(max_calls=4):
        agent.invoke(STATE)
    assert recorded.turns() == [["first", "reask", "reask", "reask"]]
    assert len(provider.requests) == 4


def test_an_error_passed_off_as_an_answer_is_a_finding_with_its_stacked_retries(provider, recorded):
    provider.play(Fail(500))
    create_agent(chat_model(provider), middleware=[ModelRetryMiddleware(initial_delay=0.01)]).invoke(STATE)
    found = json.dumps(findings())
    assert "returned normally" in found
    assert "3 x 3" in found
    assert "ModelRetryMiddleware" in found


@pytest.mark.parametrize(("results", "is_loop"), [(["same"] * 5, True), ("12345", False)])
def test_a_loop_is_told_from_polling_that_progresses(provider, recorded, results, is_loop):
    answers = iter(results)

    def poll() -> str:
        """Look again."""
        return next(answers)

    provider.play(*[Call("poll", {})] * 5, DONE)
    create_agent(chat_model(provider), tools=[poll]).invoke(STATE)
    assert ("loop" in findings()) == is_loop


@pytest.mark.parametrize("streamed", [False, True])
def test_an_openai_agents_run_matches_its_usage_entries_plus_the_failures(provider, recorded, streamed):
    async def main():
        async with openai_client(provider, openai.AsyncOpenAI) as client:
            expert = openai_agent(client, "expert", tools=[function_tool(weather), function_tool(broken)])
            lead = openai_agent(client, "lead", handoffs=[expert])
            if not streamed:
                return await Runner.run(lead, PROMPT)
            await drain((result := Runner.run_streamed(lead, PROMPT)).stream_events())
            return result

    provider.play(Fail(429), Call("transfer_to_expert", {}), PARIS, Fail(500), Call("broken", {"city": "x"}), DONE)
    entries = asyncio.run(main()).context_wrapper.usage.request_usage_entries
    billed = [call["usage"] for call in recorded() if "usage" in call]
    assert [(each["input_tokens"], each["output_tokens"]) for each in billed] == [
        (entry.input_tokens, entry.output_tokens) for entry in entries
    ]
    assert (len(entries), len(recorded()), len(recorded.turns())) == (4, 6, 1)
    assert recorded.column("agent") == ["lead"] * 2 + ["expert"] * 4
    assert tool_runs(recorded) == [("weather", "expert", 14, None), ("broken", "expert", None, "KeyError")]


def test_a_refusal_inside_an_openai_agents_tool_ends_the_run(provider, recorded):
    @function_tool
    def think() -> str:
        return ask(openai_client(provider)).choices[0].message.content

    async def main():
        async with openai_client(provider, openai.AsyncOpenAI) as client, turnmeter.turn(max_calls=1):
            await Runner.run(openai_agent(client, tools=[think], tool_use_behavior="stop_on_first_tool"), PROMPT)

    provider.play(Call("think", {}))
    with pytest.raises(turnmeter.BudgetExceeded):
        asyncio.run(main())
    assert len(provider.requests) == 1


def test_a_pydantic_ai_agent_is_a_turn_named_after_its_variable(provider, recorded):
    async def main():
        forecaster = pydantic_ai.Agent(
            scenarios.pydantic_ai_model(provider.url),
            tools=[weather],
            output_type=pydantic_ai.ToolOutput(person_model()),
        )
        first = await forecaster.run(PROMPT)
        await forecaster.run("And Bo?", message_history=first.all_messages())

    provider.play(PARIS, Call("final_result", VALID))
    asyncio.run(main())
    assert recorded.turns() == [["first", "tool_result"], ["first"]]
    assert tool_runs(recorded) == [("weather", "forecaster", 14, None)]


@pytest.mark.parametrize("mode", ["TOOLS", "MD_JSON", "JSON_SCHEMA", "RESPONSES_TOOLS", "ANTHROPIC_JSON"])
def test_instructors_reasks_are_known_in_each_mode(provider, recorded, mode):
    reply = (lambda fields: Call("Person", fields)) if "TOOLS" in mode else lambda fields: Say(json.dumps(fields))
    provider.play(reply(INVALID), reply(INVALID), reply(VALID))
    if mode == "ANTHROPIC_JSON":
        client, fields = (
            instructor.from_anthropic(anthropic_client(provider), instructor.Mode.JSON),
            {"model": CLAUDE, "max_tokens": 9},
        )
    else:
        client, fields = instructor.from_openai(openai_client(provider), instructor.Mode[mode]), {"model": GPT}
    client.create(messages=[dict(each) for each in MESSAGES], response_model=person_model(), **fields)
    assert recorded.turns() == [["first", "reask", "reask"]]
    assert (recorded.column("layer")[1:], recorded.column("turn_name")[0]) == (["instructor"] * 2, "Person")


def test_a_retry_loop_around_a_framework_stays_in_one_turn(provider, recorded):
    provider.play(Fail(500), DONE)
    agent = create_agent(chat_model(provider, max_retries=0))
    tenacity.Retrying(stop=tenacity.stop_after_attempt(2))(agent.invoke, STATE)
    assert recorded.turns() == [["first", "resend"]]
    assert sql("SELECT calls, error_type FROM turns") == [{"calls": 2, "error_type": None}]


def test_a_changed_framework_falls_back_to_inference_with_one_warning(provider, recorded):
    program = f"""
import instructor.v2.core.patch, turnmeter
from support import scenarios
del instructor.v2.core.retry.retry_sync_v2
turnmeter.install()
scenarios.instructor_reask("{provider.url}")
"""
    provider.play(Call("Person", INVALID), Call("Person", VALID))
    setup = f"import sys; sys.path.insert(0, {scenarios.__file__.removesuffix('support/scenarios.py')!r})"
    done = subprocess.run([sys.executable, "-c", setup + program], capture_output=True, text=True, check=True)
    assert done.stderr.count("[hook_instructor]") == 1
    assert (recorded.turns(), recorded.column("inferred")) == ([["first", "reask"]], [True, True])


@pytest.mark.parametrize("way", ["batch", "abatch"])
def test_each_input_of_a_langchain_batch_is_a_turn(provider, recorded, way):
    from langchain_core.output_parsers import StrOutputParser
    from langchain_openai import ChatOpenAI

    step = ChatOpenAI(model="gpt-4o", base_url=provider.url + "/v1", api_key="key") | StrOutputParser()
    done = getattr(step | step | step, way)(["one", "two"])
    assert (asyncio.run(done) if way == "abatch" else done) == ["done"] * 2
    assert [len(causes) for causes in recorded.turns()] == [3, 3]
    assert not any(recorded.column("inferred"))


def test_a_graph_that_answers_through_a_tool_has_a_turn_for_each_message_and_its_thread_as_session(provider, recorded):
    from langchain.agents import create_agent
    from langchain_core.tools import tool
    from langchain_openai import ChatOpenAI
    from langgraph.checkpoint.memory import InMemorySaver

    provider.play(Call("show", {}))
    model = ChatOpenAI(model="gpt-4o", base_url=provider.url + "/v1", api_key="key")
    show = tool("show", description="Show it.", return_direct=True)(lambda: "shown")
    for thread, graph in [
        ("PLANTED", create_agent(model, [show], checkpointer=InMemorySaver())),
        ("PLANTED", None),
        ("b", None),
    ]:
        for _ in range(2):
            (graph or create_agent(model, [show])).invoke(
                {"messages": [("user", "continue")]}, {"configurable": {"thread_id": thread}}
            )
    assert recorded.turns() == [["first"]] * 6
    first, *_, last = sessions = recorded.column("session_id")
    assert sessions == [first] * 4 + [last] * 2
    assert first not in (last, "PLANTED")
