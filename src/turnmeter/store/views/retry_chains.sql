-- One request and its repeats after failures. Each resend begins another round of the SDK's own retries.
WITH attempts AS (
    SELECT
        turn_id, conversation_id, cause, layer, provoked_by, duration_ms, wait_ms,
        count(CASE WHEN cause NOT IN ('transport_retry', 'resend') THEN 1 END) OVER so_far AS chain,
        count(CASE WHEN cause <> 'transport_retry' THEN 1 END) OVER so_far AS round
    FROM call_events
    WHERE NOT embedding AND turn_id IN (SELECT turn_id FROM call_events WHERE cause = 'resend')
    WINDOW so_far AS (PARTITION BY turn_id, conversation_id ORDER BY started_s, event_id ROWS UNBOUNDED PRECEDING)
),
rounds AS (
    SELECT
        turn_id, conversation_id, chain,
        count(*) AS attempts,
        min(CASE WHEN cause = 'resend' THEN layer END) AS outer_layer,
        min(CASE WHEN cause = 'transport_retry' THEN layer END) AS inner_layer,
        min(provoked_by) AS provoked_by,
        sum(CASE WHEN cause IN ('transport_retry', 'resend') THEN coalesce(duration_ms, 0) + coalesce(wait_ms, 0) END)
            AS time_ms
    FROM attempts
    GROUP BY turn_id, conversation_id, chain, round
)
SELECT
    turn_id,
    count(*) AS outer_tries,
    max(attempts) AS inner_tries,
    sum(attempts) AS attempts,
    min(outer_layer) AS outer_layer,
    min(inner_layer) AS inner_layer,
    min(provoked_by) AS provoked_by,
    sum(time_ms) AS time_ms
FROM rounds
GROUP BY turn_id, conversation_id, chain
