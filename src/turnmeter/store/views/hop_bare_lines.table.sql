-- The server's lines that carry no id, and may be of calls that we made.
SELECT event_id, tool, started_s, request_ms
FROM stored_served
WHERE trip_id IS NULL AND traffic <> 'third_party' AND request_ms IS NOT NULL
