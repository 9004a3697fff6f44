"""What removing the hop would save a turn."""

from turnmeter.analysis.topics.hop.probes import estimated_hops
from turnmeter.report import Row
from turnmeter.store import Store


def savings(store: Store) -> list[Row]:
    """For each group of outermost turns with a known hop. Calls made side by side save their hop once."""
    return store.query(f"""
        WITH waits AS (
            SELECT
                root_turn_id, started_s, started_s + coalesce(client_ms, 0) / 1000 AS ended_s,
                coalesce(hop_ms, estimate_ms) AS known_ms, estimate_ms
            FROM ({estimated_hops(store)}) AS timed
            WHERE root_turn_id IS NOT NULL
        ),
        preceded AS (
            SELECT *, max(ended_s) OVER (
                PARTITION BY root_turn_id ORDER BY started_s, ended_s
                ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
            ) AS busy_until_s
            FROM waits
        ),
        batched AS (
            SELECT *, sum(CASE WHEN started_s < busy_until_s - 0.0001 THEN 0 ELSE 1 END) OVER (
                PARTITION BY root_turn_id ORDER BY started_s, ended_s
            ) AS batch
            FROM preceded
        ),
        batches AS (
            SELECT
                root_turn_id, count(*) AS trips, count(known_ms) AS known, count(estimate_ms) AS estimates,
                (max(ended_s) - max(ended_s - coalesce(known_ms, 0) / 1000)) * 1000 AS batch_ms
            FROM batched
            GROUP BY root_turn_id, batch
        ),
        saved AS (
            SELECT
                root_turn_id, sum(trips) AS turn_trips, sum(known) AS turn_known, sum(estimates) AS turn_estimates,
                round(sum(batch_ms), 1) AS saved_ms
            FROM batches
            GROUP BY root_turn_id
        )
        SELECT
            group_key, count(*) AS turns,
            round(avg(turn_trips), 2) AS mean_trips,
            quantile_disc(saved_ms, 0.95) AS p95_saved_ms,
            quantile_disc(saved_ms, 0.5) AS median_saved_ms,
            round(quantile_disc(saved_ms / greatest(duration_ms, saved_ms, 0.1), 0.95), 4) AS p95_share,
            round(quantile_disc(saved_ms / greatest(duration_ms, saved_ms, 0.1), 0.5), 4) AS median_share,
            round(sum(saved_ms), 1) AS total_saved_ms,
            bool_or(turn_known < turn_trips) AS hop_missing,
            bool_or(turn_estimates > 0) AS estimated,
            min(turn_id) AS example_turn_id
        FROM saved JOIN selected_turns ON turn_id = saved.root_turn_id
        WHERE turn_known > 0
        GROUP BY group_key
        ORDER BY total_saved_ms DESC, group_key
    """)
