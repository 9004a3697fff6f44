-- Where a conversation went on with a smaller context, and until when.
SELECT *, coalesce(lead(started_s) OVER (PARTITION BY conversation_id ORDER BY started_s, event_id), 1e18) AS until_s
FROM cache_changes
WHERE cut_by IS NOT NULL
