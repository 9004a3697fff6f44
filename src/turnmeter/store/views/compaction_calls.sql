-- Each call with its stretch: the part of a conversation between two cuts, in which the context only grows.
SELECT c.*, coalesce(cut.event_id, c.conversation_id, c.event_id) AS stretch_id
FROM cache_calls AS c
LEFT JOIN compaction_cuts AS cut
    ON cut.conversation_id = c.conversation_id AND c.started_s >= cut.started_s AND c.started_s < cut.until_s
WHERE c.input_tokens IS NOT NULL
