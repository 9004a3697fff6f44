"""What the prompt cache saved, what it lost and why, and whether compacting paid off."""

from collections.abc import Iterator

from turnmeter.analysis.groups import by_group, group_table
from turnmeter.analysis.summary import Summary
from turnmeter.analysis.sums import CALLS, PREVIEW
from turnmeter.analysis.topics.cache import findings, losses
from turnmeter.analysis.topics.cache.compactions import (
    ASSUMED_BRIEFING_TOKENS,
    MOST_LISTED,
    compactions,
    keep_or_restart,
)
from turnmeter.report import Column, Table

RULES = (findings.cache_breaks, findings.uncached_prefixes, findings.unread_writes, findings.early_compactions)

_AGENT = Column("agent", "agent", absent="model")
_USE = """
    SELECT
        {key}, sum(calls) AS calls, sum(input_tokens) AS input_tokens, sum(read_tokens) AS cache_read_tokens,
        sum(written_tokens) AS cache_write_tokens, round(sum(read_tokens) / sum(input_tokens), 6) AS hit_rate,
        round(sum(saved_usd), 9) AS saved_usd {more}
    FROM cache_groups
    GROUP BY {key}
    HAVING sum(input_tokens) > 0
    ORDER BY input_tokens DESC, {key}
"""
_USE_COLUMNS = [
    CALLS,
    Column("cache_read_tokens", "read", "count"),
    Column("cache_write_tokens", "written", "count"),
    Column("hit_rate", "hit rate", "share"),
    Column("saved_usd", "saved", "usd"),
]
_USE_NOTE = "Hit rate is the share of input tokens read from the cache. Savings are net of the premium on writes."


def tables(summary: Summary) -> Iterator[Table]:
    if not findings.could_cache(summary):
        return
    yield _use(summary)
    if summary.grouping:
        yield _by_group(summary)
    yield _losses(summary)
    if findings.could_compact(summary):
        yield _compactions(summary)
        yield _threads(summary)


def _use(summary: Summary) -> Table:
    rows = summary.store.query(_USE.format(key="model", more=""))
    return Table(
        "cache_use", "Prompt cache", [Column("model", "model"), *_USE_COLUMNS], rows, _USE_NOTE, preview=PREVIEW
    )


def _by_group(summary: Summary) -> Table:
    rows = summary.grouped.query(
        _USE.format(key="group_key", more=", round(coalesce(sum(lost_usd), 0), 9) AS lost_usd")
    )
    columns = [*_USE_COLUMNS, Column("lost_usd", "lost to breaks", "usd")]
    return group_table(summary, "cache_by_group", f"Prompt cache {by_group(summary)}", columns, rows)


def _losses(summary: Summary) -> Table:
    rows = losses.breaks(summary) + losses.uncached(summary)
    if findings.wrote(summary):
        rows += summary.store.query("""
            SELECT
                'written_never_read' AS cause, sum(calls) AS calls, sum(tokens) AS tokens,
                round(sum(cost_usd), 9) AS cost_usd, max(example_turn_id) AS example_turn_id
            FROM unread_writes
            HAVING count(*) > 0
        """)
    for row in rows:
        row["remarks"] = [row["subject"]] if row["cause"] == "not_cached" else findings.rewritten_at(row)
    columns = [Column("cause", "cause"), CALLS, Column("tokens", "tokens", "count"), Column("cost_usd", "lost", "usd")]
    note = "Estimated: what these tokens cost above a cache read or, if written and never read, above plain input."
    note = " ".join(filter(None, [note, summary.savings.note]))
    return Table("cache_losses", "What the cache lost", columns, rows, note, aside="remarks", preview=PREVIEW)


def _compactions(summary: Summary) -> Table:
    rows = compactions(summary)
    columns = [_AGENT, Column("kind", "kind"), Column("before_tokens", "from", "count")]
    columns += [Column("after_tokens", "to", "count"), Column("fixed_usd", "cost", "usd")]
    columns += [Column("saving_usd", "saves", "usd"), Column("break_even_calls", "needs", "number", absent="fixed_usd")]
    columns += [Column("calls_after", "got", "count"), Column("paid_off", "paid")]
    note = "Estimated: the cost, the saving per call, and the calls needed to break even beside those made so far."
    if any(row["inferred"] for row in rows):
        note += " Some are inferred from order and sizes."
    if len(rows) == MOST_LISTED:
        note += f" Only the latest {MOST_LISTED:,} are listed."
    return Table("compactions", "Compactions and restarts", columns, rows, note, preview=5)


def _threads(summary: Summary) -> Table:
    rows = list(keep_or_restart(summary))
    columns = [_AGENT, Column("turns", "turns", "count"), Column("history_tokens", "history", "count")]
    columns += [Column("briefing_tokens", "briefing", "count"), Column("keep_usd", "keep", "usd")]
    columns += [Column("restart_usd", "restart", "usd"), Column("cheaper", "cheaper")]
    note = "Estimated, per turn, without any calls that a restart needs to regain its context."
    if any(row["assumed"] for row in rows):
        note += f" Where no restart was recorded, a briefing of {ASSUMED_BRIEFING_TOKENS:,} tokens is assumed."
    return Table("keep_or_restart", "Keep the thread or restart it", columns, rows, note, preview=5)
