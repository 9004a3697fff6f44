-- Where a conversation went on with a smaller context, until when, and the stretch that came before.
SELECT
    *,
    coalesce(lead(started_s) OVER conversation, 1e18) AS until_s,
    coalesce(lag(event_id) OVER conversation, conversation_id) AS before_id
FROM cache_changes
WHERE cut_by IS NOT NULL
WINDOW conversation AS (PARTITION BY conversation_id ORDER BY started_s, event_id)
