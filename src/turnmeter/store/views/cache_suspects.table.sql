-- The conversations in which a prefix changed.
SELECT DISTINCT conversation_id FROM call_events WHERE cache_break IS NOT NULL OR compaction IS NOT NULL
