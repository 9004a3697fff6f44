"""Whom each profile of the catalog settings really serves."""

from collections import Counter
from typing import NamedTuple

from turnmeter.analysis.summary import Summary
from turnmeter.catalog.model import Tool, ToolCatalog
from turnmeter.catalog.settings import Settings, read_settings
from turnmeter.report import Row

_AUDIENCES = """
    WITH listings AS (
        SELECT catalog_id, string_agg(tool, ' ' ORDER BY tool) AS tools FROM tool_declarations GROUP BY catalog_id
    )
    SELECT
        agent, coalesce(labels['profile'], labels['device']) AS device, tools,
        count(DISTINCT coalesce(conversation_id, turn_id, event_id)) AS conversations, max(turn_id) AS example_turn_id
    FROM call_events LEFT JOIN listings ON listings.catalog_id = call_events.catalog_id
    WHERE NOT embedding
    GROUP BY 1, 2, 3
    ORDER BY 1, 2, 3
"""


class Audience(NamedTuple):
    name: str | None  # the device, or else the agent
    served: list[str]  # the profiles whose catalog it got; several where they are alike
    conversations: int
    misserved: bool
    turn_id: str | None


def audiences(summary: Summary) -> tuple[list[str], list[Audience]]:
    """The profiles, and everyone who was served one."""
    settings = read_settings()
    if not settings.profiles or summary.store.aliases is not None:  # profiles are often named for their agents
        return [], []
    rows = summary.store.query(_AUDIENCES)
    expected = _expected(settings, {name for row in rows for name in (row["tools"] or "").split()})
    live = {
        name: (profile.live or "").partition("elevenlabs:")[2].strip() for name, profile in settings.profiles.items()
    }
    found = []
    for row in rows:
        name, declared = row["device"] or row["agent"], set((row["tools"] or "").split())
        served = [profile for profile, agent_id in live.items() if agent_id and agent_id == row["agent"]]
        served = served or _fitting(declared, expected, name)
        if not served and row["agent"] in settings.profiles:
            served = [row["agent"]]
        if served:
            misserved = name in settings.profiles and name not in served
            found.append(Audience(name, served, row["conversations"], misserved, row["example_turn_id"]))
    return list(settings.profiles), found


def profile_rows(profiles: list[str], served: list[Audience]) -> list[Row]:
    rows = []
    for profile in profiles:
        counts: Counter[str] = Counter()
        for audience in served:
            if profile in audience.served:
                counts[audience.name or "(unnamed)"] += audience.conversations
        names = [name for name, _ in counts.most_common()]
        rows.append({"profile": profile, "conversations": counts.total(), "serves": names})
    return rows


def _expected(settings: Settings, names: set[str]) -> dict[str, set[str]]:
    """Which of the tools seen in traffic belong to each profile. A report opens no catalog source."""
    seen = ToolCatalog(
        [
            Tool(name=name, description="", parameters={}, shape="", definition={}, listed=None, origin="")
            for name in names
        ]
    )
    listing = [name for name, profile in settings.profiles.items() if profile.tools is not None or not profile.live]
    return {name: {tool.name for tool in settings.profile_tools(seen, name)} for name in listing}


def _fitting(declared: set[str], expected: dict[str, set[str]], own: str | None) -> list[str]:
    """The profiles that are exactly these tools or else, preferring the caller's own, the least that hold them."""
    holding = {name: len(tools) for name, tools in expected.items() if declared and declared <= tools}
    least = min(holding.values(), default=0)
    if own in holding and (holding[own] == least or least > len(declared)):
        return [own]
    return [name for name, size in holding.items() if size == least]
