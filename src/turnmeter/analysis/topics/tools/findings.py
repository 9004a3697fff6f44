"""Tools that are paid for and unused, used and undeclared, or unheard; and catalogs that reach the wrong device."""

from collections.abc import Iterator
from dataclasses import replace

from turnmeter.analysis.flagged import EXAMPLES, example
from turnmeter.analysis.summary import Summary
from turnmeter.analysis.topics.tools.profiles import audiences, profile_rows
from turnmeter.report import Finding, Row, counted, figure, listed
from turnmeter.simulator import Change

_FEWEST_CONVERSATIONS = 10
_MOST_AGENTS = 3
_CROWDING = 0.2  # of the input: worth saying even where the bill is mostly fees or output


def undeclared(summary: Summary) -> list[Row]:
    """A search can bring in tools that the request does not list, and `computer` is declared by another name."""
    if not summary.store.has("catalog"):
        return []
    return summary.store.query("""
        SELECT asked.tool AS tool, sum(calls) AS calls, max(example_turn_id) AS example_turn_id
        FROM tool_requests AS asked
        LEFT JOIN tool_declarations AS declared ON declared.catalog_id = asked.catalog_id AND declared.tool = asked.tool
        WHERE declared.tool IS NULL AND asked.tool <> 'computer' AND asked.catalog_id IN (
            SELECT catalog_id FROM tool_declarations
            GROUP BY catalog_id
            HAVING count(CASE WHEN tool = 'tool_search' THEN 1 END) = 0
        )
        GROUP BY asked.tool
        ORDER BY calls DESC, tool
    """)


def mutes(summary: Summary) -> list[Row]:
    return summary.store.query("""
        SELECT
            tool, sum(results) AS results, bool_or(stock) AS stock, round(avg(returned_chars)) AS returned_chars,
            round(avg(received_chars)) AS received_chars, max(turn_id) AS example_turn_id
        FROM mute_results
        GROUP BY tool
        ORDER BY results DESC, tool
    """)


def unused_tools(summary: Summary) -> Iterator[Finding]:
    if summary.is_one_conversation or not (rows := summary.savings.unused_tools):
        return
    costs = [row["cost_usd"] for row in rows if row["cost_usd"] is not None]
    cost_usd, claim = round(sum(costs), 9) if costs else None, summary.savings.claim(Change.fixing("unused_tools"))
    sent, agents = sum(row["total_tokens"] for row in rows), list(dict.fromkeys(row["agent"] for row in rows))
    if summary.is_worth(claim["saving_usd"], sent) or sent >= _CROWDING * summary.totals["input_tokens"]:
        yield Finding(
            rule="unused_tools",
            title=f"{counted(len(rows), 'tool was', 'tools were')} declared and never called"
            + f", over {len(agents):,} agents" * (len(agents) > 1),
            evidence=" ".join(_unused_by(agent, rows) for agent in agents[:_MOST_AGENTS])
            + " `turnmeter report tools` has the other agents." * (len(agents) > _MOST_AGENTS),
            fix="Defer them, or leave them out of this agent's profile. A tool may be rare and still be needed.",
            cost_usd=cost_usd,
            cost_missing=any(row["cost_missing"] for row in rows),
            **claim,
        )


def _unused_by(agent: str | None, unused: list[Row]) -> str:
    rows = [row for row in unused if row["agent"] == agent]
    tokens, calls = sum(row["tokens"] for row in rows), max(row["declared_in"] for row in rows)
    whose = f" of {agent}" if agent else ""
    return f"{_names(rows)}: about {figure(tokens)} tokens a call, in up to {calls:,} calls{whose}."


def undeclared_tools(summary: Summary) -> Iterator[Finding]:
    if rows := undeclared(summary):
        yield Finding(
            rule="undeclared_tools",
            title=f"The model called {counted(len(rows), 'tool')} that its request did not declare",
            evidence=f"{_names(rows)}: {counted(sum(row['calls'] for row in rows), 'call')}.",
            fix="Declare them, or take their names out of the prompt and the history.",
            turn_ids=example(rows[0]),
        )


def mute_tools(summary: Summary) -> Iterator[Finding]:
    """With no record of what a tool returned, a stock phrase may be all that it had to say."""
    if rows := [row for row in mutes(summary) if row["returned_chars"] is not None]:
        worst = rows[0]
        received = "a stock success phrase" if worst["stock"] else figure(worst["received_chars"])
        yield Finding(
            rule="mute_tools",
            title=f"The results of {counted(len(rows), 'tool')} did not reach the model",
            evidence=(f"{_names(rows)}. For one, " if rows[1:] else "")
            + f"{worst['tool']} returned {figure(worst['returned_chars'])} characters, and the model got {received}.",
            fix="Pass the result on. In ElevenLabs, set expects_response to true, and return no empty value.",
            turn_ids=example(worst),
        )


def wrong_profiles(summary: Summary) -> Iterator[Finding]:
    profiles, served = audiences(summary)
    for audience in [each for each in served if each.misserved][:EXAMPLES]:
        yield Finding(
            rule="wrong_profile",
            title=f"{audience.name} was served the catalog of {listed(audience.served)}",
            evidence=f"That happened in {counted(audience.conversations, 'conversation')}.",
            fix="Check the code that picks the agent or the tools for a device.",
            turn_ids=[audience.turn_id] if audience.turn_id else [],
        )
    idle = [row["profile"] for row in profile_rows(profiles, served) if not row["conversations"]]
    conversations = sum(audience.conversations for audience in served)
    # One run or one agent is not expected to use every profile.
    if idle and conversations >= _FEWEST_CONVERSATIONS and not replace(summary.filter, since=None, until=None):
        yield Finding(
            rule="idle_profile",
            title=f"{counted(len(idle), 'profile')} served nobody",
            evidence=f"All {conversations:,} conversations went to other profiles, and none to {listed(idle)}.",
            fix="Check that each device is sent to its own agent, and that every agent's traffic is recorded.",
        )


def _names(rows: list[Row]) -> str:
    return listed([row["tool"] for row in rows])
