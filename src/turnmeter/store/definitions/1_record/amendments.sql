-- The last word on each background response, and the call that it amends, if that was recorded.
CREATE TABLE amendments AS
WITH ranked AS (
    SELECT *, row_number() OVER (
        PARTITION BY response_id ORDER BY usage IS NULL, started_s DESC, event_id DESC
    ) AS recency
    FROM stored_amendment
),
amended AS (
    SELECT response_id, arg_min(event_id, started_s) AS call_event_id, min(started_s) AS call_s
    FROM stored_call
    WHERE response_id IN (SELECT response_id FROM stored_amendment)
    GROUP BY response_id
)
SELECT ranked.* EXCLUDE (recency), amended.call_event_id, coalesce(call_s, started_s) AS call_s
FROM ranked LEFT JOIN amended ON amended.response_id = ranked.response_id
WHERE recency = 1;
