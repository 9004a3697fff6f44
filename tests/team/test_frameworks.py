import asyncio

import openai
import pytest
from agents import Agent, OpenAIResponsesModel, RunConfig, Runner, function_tool, handoff
from agents.extensions.handoff_filters import remove_all_tools
from langchain.agents import create_agent
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command
from support.clients import GPT, openai_client
from support.events import values
from support.planted import assert_no_marker, stored_bytes
from support.provider import Call, Say

FATES = "SELECT sender, recipient, state FROM deliveries ORDER BY sent_at"
QUESTION = {"messages": [("user", "PLANTED_question was said")]}
SAID = [Say(f"PLANTED_reply {number}: the parser\ndrops one token in {number + 7} of its runs") for number in range(9)]


def lookup(query: str) -> str:
    """Looks it up."""
    return "PLANTED_result was said"


@pytest.fixture
def model(provider):
    provider.play(*SAID)
    return ChatOpenAI(model=GPT, base_url=provider.url + "/v1", api_key="key")


def chain(*nodes, **options):
    return StateGraph(MessagesState).add_sequence(nodes).add_edge(START, nodes[0][0]).compile(**options)


def speaker(model, window=0):
    return lambda state: {"messages": [model.invoke(state["messages"][-window:])]}


@pytest.mark.parametrize("invoke", [lambda graph: graph.invoke(QUESTION), lambda g: asyncio.run(g.ainvoke(QUESTION))])
def test_a_message_trimmed_from_a_nodes_prompt_is_dropped(recorded, model, invoke, data_dir):
    sentence = "find out who PLANTED it"
    invoke(chain(("planner", speaker(model)), ("coder", speaker(model)), (sentence, speaker(model, 1))))
    stand_in = recorded.column("agent")[-1]
    assert values(FATES) == [
        ("planner", "coder", "shown"),
        ("planner", stand_in, "dropped"),
        ("coder", stand_in, "shown"),
    ]
    assert recorded.column("agent_message_chars") == [None, len(SAID[0].text), len(SAID[1].text)]
    assert_no_marker(stored_bytes(data_dir))


def test_a_thread_carries_deliveries_from_one_run_to_the_next(recorded, model):
    graph = chain(("writer", speaker(model)), ("critic", speaker(model)), checkpointer=InMemorySaver())
    for _ in range(2):
        graph.invoke(QUESTION, {"configurable": {"thread_id": "1"}})
    assert [sender for sender, _, _ in values(FATES)] == ["writer", "critic", "writer"]
    assert values("SELECT sender, appearances FROM team_edges ORDER BY 1") == [("critic", 1), ("writer", 3)]


def test_agents_as_subgraphs_and_behind_commands(recorded, model):
    researcher = create_agent(model, name="researcher")

    def research(state):
        said = researcher.invoke(state)["messages"][-1].content
        return Command(update={"messages": [HumanMessage(said, name="researcher")]})

    chain(("research", research), ("writer", create_agent(model, name="writer")), ("editor", speaker(model))).invoke(
        QUESTION
    )
    edges = [("researcher", "writer"), ("researcher", "editor"), ("writer", "editor")]
    assert values(FATES) == [(*edge, "shown") for edge in edges]


def test_a_single_agent_graph_has_no_deliveries(recorded, model, provider):
    provider.play(Call("lookup", {"query": "a"}), Say("found"), Call("lookup", {"query": "b"}), Say("found"))
    create_agent(model, tools=[lookup], name="solo").invoke(QUESTION)
    graph = StateGraph(MessagesState).add_node("think", speaker(model)).add_node("act", ToolNode([tool(lookup)]))
    graph.add_conditional_edges("think", tools_condition, {"tools": "act", "__end__": "__end__"})
    graph.add_edge(START, "think").add_edge("act", "think").compile().invoke(QUESTION)
    assert (len(recorded()), recorded("delivery")) == (4, [])


@pytest.fixture
def agent(provider):
    model = OpenAIResponsesModel(GPT, openai_client(provider, openai.AsyncOpenAI))
    return lambda name, **options: Agent(name, model=model, **options)


async def streamed(*arguments, **options):
    async for _ in Runner.run_streamed(*arguments, **options).stream_events():
        pass


@pytest.mark.parametrize("run", [Runner.run, streamed])
@pytest.mark.parametrize(
    ("input_filter", "nested", "result"),
    [(None, False, "shown"), (remove_all_tools, False, "dropped"), (None, True, "shown")],
)
def test_a_handoff_delivers_the_history(recorded, agent, provider, run, input_filter, nested, result, data_dir):
    provider.play(Call("lookup", {"query": "a"}), Call("transfer_to_billing", {}), Say("done"))
    handoffs = [handoff(agent("billing"), input_filter=input_filter)]
    triage = agent("Triage Agent", tools=[function_tool(lookup)], handoffs=handoffs)
    asyncio.run(run(triage, "PLANTED_question was said", run_config=RunConfig(nest_handoff_history=nested)))
    assert values(FATES) == [("Triage Agent", "billing", "shown"), ("Triage Agent", "billing", result)]
    assert recorded.column("agent_message_chars")[-1] == (len(lookup("")) if result == "shown" else None)
    assert_no_marker(stored_bytes(data_dir))


def test_a_single_agent_run_has_no_deliveries(recorded, agent, provider, data_dir):
    provider.play(Call("lookup", {"query": "a"}), Say("done"))
    asyncio.run(Runner.run(agent("find out who PLANTED it", tools=[function_tool(lookup)]), "hello"))
    assert (len(recorded()), recorded("delivery")) == (2, [])
    assert_no_marker(stored_bytes(data_dir))
