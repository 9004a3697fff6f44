"""Whether each compaction paid off, and whether each agent should keep its thread."""

from collections.abc import Iterator

from turnmeter.analysis.summary import Summary
from turnmeter.analysis.topics.cache.break_even import Context, payback
from turnmeter.billing.caching import cache_rules
from turnmeter.report import Row
from turnmeter.simulator.ahead import Outlook
from turnmeter.simulator.calls import Prices

MOST_LISTED = 2000
ASSUMED_BRIEFING_TOKENS = 2000


def compactions(summary: Summary) -> list[Row]:
    """The latest first, with restarts after the rest."""
    rows = summary.store.query(f"""
        SELECT * EXCLUDE (labels), by_order AS inferred FROM compactions
        ORDER BY kind = 'restart', started_s DESC, context_id LIMIT {MOST_LISTED}
    """)
    shown = "started_s turn_id agent model kind inferred before_tokens after_tokens summary_tokens calls_after"
    return [{key: row[key] for key in shown.split()} | _payback(row) for row in rows]


def _payback(row: Row) -> Row:
    if None in (row["before_read_rate"], row["after_read_rate"], row["summariser_usd"]):
        return dict.fromkeys(("fixed_usd", "saving_usd", "break_even_calls", "net_usd", "paid_off"))
    before, after = (
        Context(row[f"{side}_tokens"], row[f"{side}_read_rate"], row[f"{side}_write_rate"])
        for side in ("before", "after")
    )
    found = payback(before, after, row["kept_tokens"], row["summariser_usd"], row["cold_share"])
    calls, net_usd = found.break_even_calls, round(found.net_usd(row["calls_after"]), 9)
    return {
        "fixed_usd": round(found.fixed_usd, 9),
        "saving_usd": round(found.saving_usd, 9),
        "break_even_calls": None if calls is None else round(calls, 2),
        "net_usd": net_usd,
        "paid_off": net_usd > 0,
    }


def keep_or_restart(summary: Summary) -> Iterator[Row]:
    """For each agent that carries much history from turn to turn, or drops it."""
    for row in summary.store.query(f"""
        WITH threads AS (
            SELECT
                agent, model,
                sum(counted_calls) / greatest(sum(openings), 1) AS calls_per_turn,
                sum(resumed) AS resumed,
                sum(carried_tokens) / nullif(sum(resumed), 0) AS carried_tokens,
                sum(resumed_cold) / greatest(sum(resumed), 1) AS cold_share,
                sum(read_rates) / sum(priced_calls) AS read_rate,
                sum(write_rates) / sum(priced_calls) AS write_rate
            FROM cache_groups
            GROUP BY agent, model
            HAVING sum(priced_calls) > 0
        ),
        restarts AS (
            SELECT
                agent, model, count(*) AS restarts, avg(before_tokens - prefix_tokens) AS dropped_tokens,
                avg(after_tokens - prefix_tokens) AS briefing_tokens
            FROM compactions
            WHERE kind = 'restart'
            GROUP BY agent, model
        )
        SELECT
            t.agent AS agent, t.model AS model, calls_per_turn, cold_share, read_rate, write_rate,
            resumed + coalesce(restarts, 0) AS turns,
            round(coalesce(carried_tokens, dropped_tokens)) AS history_tokens,
            round(coalesce(briefing_tokens, {ASSUMED_BRIEFING_TOKENS})) AS briefing_tokens,
            restarts IS NULL AS assumed
        FROM threads AS t
        LEFT JOIN restarts AS r ON coalesce(r.agent, '') = coalesce(t.agent, '') AND r.model = t.model
        WHERE coalesce(carried_tokens, dropped_tokens) > {ASSUMED_BRIEFING_TOKENS}
        ORDER BY turns DESC, t.agent, t.model
    """):
        read, write, calls = row.pop("read_rate"), row.pop("write_rate"), row["calls_per_turn"]
        opening = cache_rules(row["model"], None).minimum_tokens  # any that is cached will do, since it cancels
        prices = Prices(write, read, write, write, 0)
        outlook = Outlook(row["model"], prices, opening, row["history_tokens"], row["cold_share"])
        keep, restart = outlook.carrying_usd(calls), outlook.carrying_usd(calls, row["briefing_tokens"])
        yield row | {
            "keep_usd": round(keep, 9),
            "restart_usd": round(restart, 9),
            "cheaper": "keep" if keep <= restart else "restart",
        }
