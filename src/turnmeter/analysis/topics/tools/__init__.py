"""What the tool catalog cost, and what became of its tools."""

from collections.abc import Iterator

from turnmeter.analysis.groups import by_group, group_table
from turnmeter.analysis.summary import Summary
from turnmeter.analysis.sums import CALLS, COST, PREVIEW
from turnmeter.analysis.topics.tools import findings
from turnmeter.analysis.topics.tools.profiles import audiences, profile_rows
from turnmeter.report import Column, Row, Table

RULES = (findings.mute_tools, findings.undeclared_tools, findings.unused_tools, findings.wrong_profiles)

_TOOL = Column("tool", "tool")
_TOKENS = Column("tokens", "tokens a call", "count")
_CALLED = Column("calls", "called", "count")
_CATALOG_COLUMNS = [CALLS, Column("tools", "tools", "count"), _TOKENS, Column("cached_share", "cached", "share"), COST]
_CATALOG_COST = """
    SELECT
        {keys}, sum(calls) AS calls, round(sum(catalog_tokens) / nullif(sum(counted_calls), 0)) AS tokens,
        max(tool_count) AS tools, sum(catalog_tokens) AS total_tokens,
        round(sum(catalog_read_tokens) / nullif(sum(catalog_tokens), 0), 6) AS cached_share,
        round(sum(catalog_usd), 9) AS cost_usd, max(cost_missing) = 1 AS cost_missing
    FROM cache_groups
    WHERE catalog_id IS NOT NULL
    GROUP BY {keys}
    ORDER BY total_tokens DESC NULLS LAST, {keys}
"""


def tables(summary: Summary) -> Iterator[Table]:
    if summary.store.has("catalog"):
        yield _catalog_cost(summary)
        if summary.grouping:
            rows = summary.grouped.query(_CATALOG_COST.format(keys="group_key"))
            yield group_table(summary, "catalog_by_group", f"The catalog {by_group(summary)}", _CATALOG_COLUMNS, rows)
        yield _weights(summary)

    undeclared = findings.undeclared(summary)
    yield Table("undeclared_tools", "Called but not declared", [_TOOL, _CALLED], undeclared, preview=PREVIEW)

    columns = [_TOOL, Column("results", "results", "count"), Column("returned_chars", "returned", "chars")]
    columns += [Column("received_chars", "model got", "chars"), Column("stock", "stock phrase")]
    yield Table("mute_tools", "Mute tools", columns, findings.mutes(summary), "Mean characters.", preview=PREVIEW)

    columns = [Column("profile", "profile"), Column("conversations", "conversations", "count")]
    rows = profile_rows(*audiences(summary))
    yield Table("profiles", "Whom each profile serves", [*columns, Column("serves", "serves")], rows, preview=PREVIEW)


def _weights(summary: Summary) -> Table:
    rows = summary.store.query("SELECT * FROM tool_weights ORDER BY total_tokens DESC NULLS LAST, tool, agent")
    several = len({row["agent"] for row in rows}) > 1
    note = "Estimated: the provider's count, shared out by size, at the cache prices paid."
    note += " A tool has a row for each agent that declared it." * several
    if never := sum(row["calls"] == 0 for row in rows):
        note += f" Never called: {never:,} of {len(rows):,}."
        if unjudged := never - len(summary.savings.unused_tools):
            note += f" Of those, {unjudged:,} cost nothing or had too few calls to be judged unused."
    columns = [_TOOL, *_agent_column(rows) * several, Column("chars", "characters", "chars"), _TOKENS, _CALLED, COST]
    return Table("tool_weights", "Declared tools", columns, rows, note, preview=8)


def _agent_column(rows: list[Row]) -> list[Column]:
    return [Column("agent", "agent", absent="total_tokens")] if any(row["agent"] for row in rows) else []


def _catalog_cost(summary: Summary) -> Table:
    rows = summary.store.query(_CATALOG_COST.format(keys="agent, model"))
    columns = [*_agent_column(rows), Column("model", "model"), *_CATALOG_COLUMNS]
    return Table("catalog_cost", "What the catalog cost, estimated", columns, rows, preview=PREVIEW)
