"""The bill as a tree: agent, origin, tool."""

from collections import defaultdict
from collections.abc import Iterator
from operator import attrgetter

from turnmeter.analysis.summary import Summary
from turnmeter.analysis.sums import input_split
from turnmeter.report import Column, Row, Table
from turnmeter.simulator.spend import Item, spend
from turnmeter.store import Filter

ORIGINS = {
    "catalog": "tool definitions",
    "system": "system prompt",
    "input": "user input",
    "agent_message": "other agents",
    "media": "media",
    "tool_result": "tool results",
    "reply": "earlier replies",
    "output": "output",
    "other": "other",
}
_MOST_TOOLS = 5
_MOST_ROWS = 40
_COLUMNS = [
    Column("item", "origin"),
    Column("tokens", "tokens", "count", absent="item"),
    Column("cost_usd", "cost", "usd", at_least="cost_missing"),
    Column("share", "share", "share"),
]
_NOTE = "Estimated. A message is charged on every call that carried it."

_Items = dict[Item, list[float]]


def spend_tables(summary: Summary, title: str = "") -> list[Table]:
    """The tree or, where nothing has a cost, the shares of the input. JSON has both."""
    tree = _tree(summary, title)
    shares = [] if tree.rows else [Column("part", "part"), Column("share", "share", "share")]
    return [tree, Table("input_split", "input, estimated", shares, input_split(summary), inline=True)]


def _tree(summary: Summary, title: str) -> Table:
    """The rows of each depth add up to the row above them, and the outermost to the bill."""
    whole = summary.totals["cost_usd"]
    agents = [row for row in summary.sums_by("agent") if row["cost_usd"]]
    found, note = _by_agent(summary) if agents else ({}, None)
    named, rows = len(agents) > 1, []
    for agent in agents:
        name, items = agent["agent"], _scaled(summary, agent, found.get(agent["agent"], {}))
        own = [_row(name or "(no agent)", 0, items)] * named + list(_origins(items, int(named)))
        lower = {"agent": name, "cost_missing": agent["cost_missing"]}
        rows += [row | lower | {"share": round(row["cost_usd"] / whole, 6)} for row in own]
    return Table("spend", title, _COLUMNS, rows, " ".join(filter(None, [_NOTE, note])), preview=_MOST_ROWS)


def _by_agent(summary: Summary) -> tuple[dict[str | None, _Items], str | None]:
    savings = summary.savings
    sessions = {call.session_id for call in savings.calls if call.history_chars or call.tool_result_chars}
    if summary.filter.turn and savings.calls[:1] and len(sessions) == 1 and savings.threads[0][0].history_chars:
        # The earlier turns of its session tell what the turn's history was made of.
        around = Summary(summary.store.where(Filter(session=sessions.pop()))).savings
        turns = {call.turn_id for call in savings.calls}
        found = spend(around.threads, lambda call: (call.turn_id in turns, call.agent))
        if sum(call.turn_id in turns for call in around.calls) == len(savings.calls):
            return {agent: items for (is_own, agent), items in found.items() if is_own}, None
    return spend(savings.threads, attrgetter("agent")), savings.note


def _scaled(summary: Summary, agent: Row, items: _Items) -> _Items:
    """To the agent's own cost. What had no prompt, or is not in the sample, is `other`."""
    prompted = summary.sums(lambda call: call.agent == agent["agent"] and call.has_prompt)
    tokens, usd = (sum(item[n] for item in items.values()) for n in (0, 1))
    by_tokens = ((prompted["input_tokens"] or 0) + (prompted["output_tokens"] or 0)) / tokens if tokens else 0
    by_usd = (prompted["cost_usd"] or 0) / usd if usd else 0
    scaled = {item: [each[0] * by_tokens, each[1] * by_usd] for item, each in items.items()}
    scaled.setdefault(("other", None), [0, 0])[1] += agent["cost_usd"] - usd * by_usd
    return {item: each for item, each in scaled.items() if each[1] > 2e-9}


def _origins(items: _Items, depth: int) -> Iterator[Row]:
    by_origin: defaultdict[str, _Items] = defaultdict(dict)
    for item, each in sorted(items.items(), key=lambda pair: (-round(pair[1][1], 9), str(pair[0]))):
        by_origin[item[0]][item] = each
    for origin, own in sorted(by_origin.items(), key=lambda pair: -round(sum(usd for _, usd in pair[1].values()), 9)):
        yield _row(ORIGINS[origin], depth, own, origin)
        if any(tool for _, tool in own):
            tools = list(own.items())
            shown = tools if len(tools) <= _MOST_TOOLS + 1 else tools[:_MOST_TOOLS]
            for item, each in shown:
                yield _row(item[1] or "(not named)", depth + 1, {item: each}, *item)
            if rest := dict(tools[len(shown) :]):
                yield _row(f"{len(rest):,} more", depth + 1, rest, origin)


def _row(name: str, depth: int, items: _Items, origin: str | None = None, tool: str | None = None) -> Row:
    tokens, usd = (sum(each[n] for each in items.values()) for n in (0, 1))
    figures = {"tokens": round(tokens) or None, "cost_usd": round(usd, 9)}
    return {"item": "  " * depth + name, "depth": depth, "origin": origin, "tool": tool, **figures}
