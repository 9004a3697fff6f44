-- Background responses whose calls were not recorded.
SELECT
    * EXCLUDE (call_event_id),
    CASE WHEN error_type IS NULL THEN 'ok' ELSE 'error' END AS outcome,
    false AS embedding,
    false AS inferred
FROM amendments
WHERE call_event_id IS NULL
