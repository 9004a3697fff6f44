"""What the tool catalog cost, and what became of its tools."""

from collections.abc import Iterator

from turnmeter.analysis.findings import tools
from turnmeter.analysis.findings.profiles import audiences, profile_rows
from turnmeter.analysis.sums import CALLS, COST, PREVIEW
from turnmeter.report import Column, Table
from turnmeter.store import Store

RULES = (tools.mute_tools, tools.undeclared_tools, tools.unused_tools, tools.wrong_profiles)

_TOOL = Column("tool", "tool")
_TOKENS = Column("tokens", "tokens a call", "count")
_CALLED = Column("calls", "called", "count")


def tables(store: Store) -> Iterator[Table]:
    if store.has("catalog"):
        yield _catalog_cost(store)
        weights = store.query("SELECT * FROM tool_weights ORDER BY total_tokens DESC NULLS LAST, tool")
        note = "Estimated: the provider's count, shared out by size, at the cache prices paid."
        if unused := sum(not row["calls"] for row in weights):
            note += f" Never called: {unused:,} of {len(weights):,}."
        columns = [_TOOL, Column("chars", "characters", "chars"), _TOKENS, _CALLED, COST]
        yield Table("tool_weights", "Declared tools", columns, weights, note, preview=8)

    undeclared = tools.undeclared(store)
    yield Table("undeclared_tools", "Called but not declared", [_TOOL, _CALLED], undeclared, preview=PREVIEW)

    columns = [_TOOL, Column("results", "results", "count"), Column("returned_chars", "returned", "chars")]
    columns += [Column("received_chars", "model got", "chars"), Column("stock", "stock phrase")]
    yield Table("mute_tools", "Mute tools", columns, tools.mutes(store), "Mean characters.", preview=PREVIEW)

    columns = [Column("profile", "profile"), Column("conversations", "conversations", "count")]
    rows = profile_rows(*audiences(store))
    yield Table("profiles", "Whom each profile serves", [*columns, Column("serves", "serves")], rows, preview=PREVIEW)


def _catalog_cost(store: Store) -> Table:
    rows = store.query("""
        SELECT
            agent, model, sum(calls) AS calls, round(sum(catalog_tokens) / nullif(sum(counted_calls), 0)) AS tokens,
            max(tool_count) AS tools, sum(catalog_tokens) AS total_tokens,
            round(sum(catalog_read_tokens) / nullif(sum(catalog_tokens), 0), 6) AS cached_share,
            round(sum(catalog_usd), 9) AS cost_usd, max(cost_missing) = 1 AS cost_missing
        FROM cache_groups
        WHERE catalog_id IS NOT NULL
        GROUP BY agent, model
        ORDER BY total_tokens DESC NULLS LAST, agent, model
    """)
    columns = [Column("agent", "agent", absent="calls")] if any(row["agent"] for row in rows) else []
    columns += [Column("model", "model"), CALLS, Column("tools", "tools", "count"), _TOKENS]
    columns += [Column("cached_share", "cached", "share"), COST]
    return Table("catalog_cost", "What the catalog cost, estimated", columns, rows, preview=PREVIEW)
