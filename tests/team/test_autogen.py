import json
from collections import Counter
from pathlib import Path

import pytest
from support import turnmeter
from support.deliveries import tables
from support.environments import python_with
from support.events import query, values
from support.planted import assert_no_marker, stored_bytes
from support.provider import Call, Say

TEAM = Path(__file__).with_name("autogen_team.py")


@pytest.fixture
def python():
    return python_with("autogen")


def run(python, variant):
    truth = json.loads(turnmeter("run", "--", python, TEAM, variant).stdout.splitlines()[-1])
    return truth, query("SELECT * FROM deliveries")


@pytest.mark.parametrize("variant", ["base", "prefix", "selector", "short", "quote", "truncate", "rejson"])
def test_an_unchanged_team_matches_its_ground_truth(python, variant):
    truth, deliveries = run(python, variant)
    states = Counter(row["state"] for row in deliveries)
    assert (len(deliveries), states["shown"] + states["partial"], states["dropped"], states["pending"]) == (
        85,
        46,
        29,
        10,
    )
    assert states["partial"] == (12 if variant == "truncate" else 0)
    dropped = Counter(row["recipient"] for row in deliveries if row["state"] == "dropped")
    assert dropped == +Counter(truth["dropped_by_recipient"])
    assert len({row["message_id"] for row in deliveries}) == truth["messages"]
    assert values("SELECT sum(appearances) FROM team_edges") == [(truth["exposures"],)]
    assert values("SELECT count(DISTINCT turn_id), count(*) - count(agent) FROM calls") == [(1, 0)]


def test_what_an_agents_own_summariser_reads_counts_as_shown(python):
    truth, deliveries = run(python, "summary")
    assert (
        sum(row["state"] == "shown" for row in deliveries) == truth["shown"] + truth["dropped_by_recipient"]["manager"]
    )


def test_a_run_replayed_under_its_own_caps_drops_as_many(python):
    run(python, "base")
    recorded, replayed = tables("replay", "--cap", "coder=2", "--cap", "manager=3", "--cap", "tester=1")["replay"]
    assert (replayed["shown"], replayed["dropped"]) == (recorded["shown"], recorded["dropped"]) == (46, 29)


PROGRAM = """
import asyncio, sys
from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.teams import RoundRobinGroupChat
from autogen_ext.models.openai import OpenAIChatCompletionClient

def lookup(query: str) -> str:
    return "PLANTED_result was said"

async def main():
    client = OpenAIChatCompletionClient(model="gpt-4o-2024-08-06", api_key="key", base_url=sys.argv[1])
    await AssistantAgent("solo", client, tools=[lookup]).run(task="PLANTED_task was said")
    names = ["writer", "find_out_who_PLANTED_the_bug_and_say_why"]
    team = RoundRobinGroupChat([AssistantAgent(name, client) for name in names], name="pair", max_turns=2)
    for _ in range(2):
        await team.run(task="PLANTED_task was said")

asyncio.run(main())
"""


def test_runs_are_turns_and_no_text_is_written(python, provider, data_dir):
    provider.play(Call("lookup", {"query": "PLANTED_query"}), Say("PLANTED_reply was said"))
    printed = turnmeter("run", "--", python, "-c", PROGRAM, provider.url + "/v1").stderr
    assert values("SELECT turn_name, calls FROM turns ORDER BY started_at") == [("solo", 1), ("pair", 2), ("pair", 2)]
    assert values("SELECT tool, agent FROM tool_runs") == [("lookup", "solo")]
    states = values("SELECT team, state, count(*) FROM deliveries GROUP BY ALL ORDER BY ALL")
    assert states == [("pair", "pending", 1), ("pair", "shown", 7)]
    assert_no_marker(printed + stored_bytes(data_dir) + str(tables("report")))


def test_a_budget_stops_a_team(python):
    done = turnmeter("run", "--max-calls", "3", "--", python, TEAM, status=1)
    assert "BudgetExceeded" in done.stderr
    assert values("SELECT calls FROM turns") == [(3,)]
