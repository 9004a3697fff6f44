-- Calls whose answer was followed by a re-ask, and the layer that asked again.
SELECT event_id, started_s, next_layer AS rejected_by
FROM (
    SELECT
        event_id,
        started_s,
        lead(cause) OVER conversation AS next_cause,
        lead(layer) OVER conversation AS next_layer
    FROM amended_calls
    WHERE $in_period AND NOT embedding
        AND turn_id IN (SELECT turn_id FROM stored_call WHERE $in_period AND cause = 'reask')
    WINDOW conversation AS (PARTITION BY turn_id, conversation_id ORDER BY started_s, event_id)
) AS followed
WHERE next_cause = 'reask'
