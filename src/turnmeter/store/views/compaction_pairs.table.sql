-- Each stretch that follows a cut or a much larger stretch. Where no conversation links the two, order must do.
WITH followed AS (SELECT $stretch_sums FROM compaction_calls WHERE conversation_id IS NOT NULL GROUP BY stretch_id),
ordered AS (
    SELECT
        stretch_id, first_s, first_context,
        -- A summariser with a prompt of its own may stand between the two.
        coalesce(lag(calls) OVER alike = 1, false) AS skips,
        CASE WHEN skips THEN lag(stretch_id, 2) OVER alike ELSE lag(stretch_id) OVER alike END AS alike_id,
        CASE WHEN skips THEN lag(last_context, 2) OVER alike ELSE lag(last_context) OVER alike END AS alike_context,
        CASE WHEN skips THEN lag(ended_s, 2) OVER alike ELSE lag(ended_s) OVER alike END AS alike_ended_s,
        lag(stretch_id) OVER (PARTITION BY run_id, agent ORDER BY first_s, stretch_id) AS previous_id
    FROM followed
    WINDOW alike AS (PARTITION BY run_id, agent, model, catalog_chars ORDER BY first_s, stretch_id)
)
SELECT
    stretch_id, previous_id,
    CASE WHEN cut.event_id IS NULL THEN alike_id ELSE cut.before_id END AS before_id
FROM ordered LEFT JOIN compaction_cuts AS cut ON cut.event_id = ordered.stretch_id
WHERE cut.event_id IS NOT NULL
    OR (alike_ended_s <= first_s + 0.001 AND alike_context - first_context >= greatest(0.3 * alike_context, 4096))
