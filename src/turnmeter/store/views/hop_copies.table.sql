-- The proxy's records of round trips that the hooks saw too.
SELECT proxy_event_id AS event_id FROM stored_round_trip WHERE proxy_event_id IS NOT NULL
