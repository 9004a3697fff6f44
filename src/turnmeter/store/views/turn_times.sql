-- Each turn's time as model, backoff and the rest. Time in which calls ran side by side counts once.
WITH parallel AS (SELECT turn_id FROM selected_turns WHERE openings > 1),
spans AS (
    SELECT member_of, started_s, started_s + duration_ms / 1000 AS ended_s
    FROM (
        SELECT unnest(list_append(outer_turn_ids, turn_id)) AS member_of, started_s, duration_ms
        FROM amended_calls
        WHERE $in_period AND duration_ms IS NOT NULL AND root_turn_id IN (SELECT turn_id FROM parallel)
    ) AS members
),
busy AS (
    SELECT member_of, sum(greatest(ended_s - greatest(started_s, coalesce(busy_until_s, 0)), 0)) * 1000 AS busy_ms
    FROM (
        SELECT *, max(ended_s) OVER (
            PARTITION BY member_of ORDER BY started_s, ended_s ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
        ) AS busy_until_s
        FROM spans
    ) AS ordered
    GROUP BY member_of
),
timed AS (
    SELECT selected_turns.*, least(coalesce(round(busy_ms, 2), call_ms), duration_ms) AS model_ms
    FROM selected_turns LEFT JOIN busy ON busy.member_of = selected_turns.turn_id
)
SELECT
    turn_id, parent_turn_id, group_key, duration_ms, model_ms,
    least(backoff_ms, duration_ms - model_ms) AS waiting_ms,
    duration_ms - model_ms - least(backoff_ms, duration_ms - model_ms) AS rest_ms
FROM timed
