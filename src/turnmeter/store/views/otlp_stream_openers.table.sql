-- Logfire tells of a stream twice: in a span that ends at the headers, and later in a log that has the usage. Nothing
-- links the two, so each log stands for the nearest earlier span that has none yet, as brackets are matched.
IF ANY FROM stored_call WHERE instrumentor LIKE 'logfire.%' THEN
WITH told AS (
    SELECT event_id, started_s, concat_ws(' ', instrumentor, turn_name) AS sender, duration_ms = 0 AS is_log
    FROM stored_call
    WHERE instrumentor LIKE 'logfire.%'
        AND (duration_ms = 0 OR (outcome = 'ok' AND usage.input_tokens IS NULL AND response_id IS NULL))
),
counted AS (
    SELECT *, sum(CASE WHEN is_log THEN 1 ELSE -1 END) OVER (
        PARTITION BY sender ORDER BY started_s DESC, event_id ROWS UNBOUNDED PRECEDING
    ) AS spare_logs
    FROM told
),
matched AS (
    SELECT *, min(spare_logs) OVER (
        PARTITION BY sender ORDER BY started_s DESC, event_id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
    ) AS fewest
    FROM counted
)
SELECT event_id FROM matched WHERE NOT is_log AND (spare_logs >= 0 OR spare_logs >= fewest)
OTHERWISE SELECT '' AS event_id WHERE false
