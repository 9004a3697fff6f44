"""What the prompt cache saved, what it lost and why, and whether compacting paid off."""

from collections.abc import Iterator

from turnmeter.analysis.findings import cache
from turnmeter.analysis.findings.compactions import ASSUMED_BRIEFING_TOKENS, MOST_LISTED, compactions, keep_or_restart
from turnmeter.analysis.sums import CALLS, PREVIEW
from turnmeter.report import Column, Table
from turnmeter.store import Store

RULES = (cache.cache_breaks, cache.uncached_prefixes, cache.unread_writes, cache.early_compactions)

_AGENT = Column("agent", "agent", absent="model")


def tables(store: Store) -> Iterator[Table]:
    if not cache.could_cache(store):
        return
    yield _use(store)
    yield _losses(store)
    if cache.could_compact(store):
        yield _compactions(store)
        yield _threads(store)


def _use(store: Store) -> Table:
    rows = store.query("""
        SELECT
            model, sum(calls) AS calls, sum(input_tokens) AS input_tokens, sum(read_tokens) AS cache_read_tokens,
            sum(written_tokens) AS cache_write_tokens, round(sum(read_tokens) / sum(input_tokens), 6) AS hit_rate,
            round(sum(saved_usd), 9) AS saved_usd
        FROM cache_groups
        GROUP BY model
        HAVING sum(input_tokens) > 0
        ORDER BY input_tokens DESC, model
    """)
    columns = [Column("model", "model"), CALLS, Column("cache_read_tokens", "read", "count")]
    columns += [Column("cache_write_tokens", "written", "count"), Column("hit_rate", "hit rate", "share")]
    columns += [Column("saved_usd", "saved", "usd")]
    note = "Hit rate is the share of input tokens read from the cache. Savings are net of the premium on writes."
    return Table("cache_use", "Prompt cache", columns, rows, note, preview=PREVIEW)


def _losses(store: Store) -> Table:
    rows = cache.breaks(store) + [row | {"cause": "not_cached"} for row in cache.uncached(store)]
    if cache.wrote(store):
        rows += store.query("""
            SELECT
                'written_never_read' AS cause, sum(calls) AS calls, sum(tokens) AS tokens,
                round(sum(cost_usd), 9) AS cost_usd
            FROM cache_unread
            HAVING count(*) > 0
        """)
    for row in rows:
        row["remarks"] = [cache.subject(row)] if row["cause"] == "not_cached" else cache.rewritten_at(row)
    columns = [Column("cause", "cause"), CALLS, Column("tokens", "tokens", "count"), Column("cost_usd", "lost", "usd")]
    note = "Estimated: what these tokens cost above a cache read or, if written and never read, above plain input."
    return Table("cache_losses", "What the cache lost", columns, rows, note, aside="remarks", preview=PREVIEW)


def _compactions(store: Store) -> Table:
    rows = compactions(store)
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


def _threads(store: Store) -> Table:
    rows = list(keep_or_restart(store))
    columns = [_AGENT, Column("turns", "turns", "count"), Column("history_tokens", "history", "count")]
    columns += [Column("briefing_tokens", "briefing", "count"), Column("keep_usd", "keep", "usd")]
    columns += [Column("restart_usd", "restart", "usd"), Column("cheaper", "cheaper")]
    note = "Estimated, per turn, without any calls that a restart needs to regain its context."
    if any(row["assumed"] for row in rows):
        note += f" Where no restart was recorded, a briefing of {ASSUMED_BRIEFING_TOKENS:,} tokens is assumed."
    return Table("keep_or_restart", "Keep the thread or restart it", columns, rows, note, preview=5)
