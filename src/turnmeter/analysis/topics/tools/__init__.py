"""What the tool catalog cost, and what became of its tools."""

from collections.abc import Iterator

from turnmeter.analysis.groups import by_group, group_table
from turnmeter.analysis.summary import Summary
from turnmeter.analysis.sums import CALLS, COST, PREVIEW
from turnmeter.analysis.topics.tools import findings
from turnmeter.analysis.topics.tools.profiles import audiences, profile_rows
from turnmeter.report import Column, Table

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
        weights = summary.store.query("SELECT * FROM tool_weights ORDER BY total_tokens DESC NULLS LAST, tool")
        note = "Estimated: the provider's count, shared out by size, at the cache prices paid."
        if unused := sum(row["calls"] == 0 for row in weights):
            note += f" Never called: {unused:,} of {len(weights):,}."
        columns = [_TOOL, Column("chars", "characters", "chars"), _TOKENS, _CALLED, COST]
        yield Table("tool_weights", "Declared tools", columns, weights, note, preview=8)

    undeclared = findings.undeclared(summary)
    yield Table("undeclared_tools", "Called but not declared", [_TOOL, _CALLED], undeclared, preview=PREVIEW)

    columns = [_TOOL, Column("results", "results", "count"), Column("returned_chars", "returned", "chars")]
    columns += [Column("received_chars", "model got", "chars"), Column("stock", "stock phrase")]
    yield Table("mute_tools", "Mute tools", columns, findings.mutes(summary), "Mean characters.", preview=PREVIEW)

    columns = [Column("profile", "profile"), Column("conversations", "conversations", "count")]
    rows = profile_rows(*audiences(summary))
    yield Table("profiles", "Whom each profile serves", [*columns, Column("serves", "serves")], rows, preview=PREVIEW)


def _catalog_cost(summary: Summary) -> Table:
    rows = summary.store.query(_CATALOG_COST.format(keys="agent, model"))
    columns = [Column("agent", "agent", absent="calls")] if any(row["agent"] for row in rows) else []
    columns += [Column("model", "model"), *_CATALOG_COLUMNS]
    return Table("catalog_cost", "What the catalog cost, estimated", columns, rows, preview=PREVIEW)
