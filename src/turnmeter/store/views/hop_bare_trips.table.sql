-- The round trips that no line names by id, and whose tool has lines with none.
SELECT event_id, tool, started_s, client_ms, row_number() OVER (PARTITION BY tool ORDER BY started_s, event_id) AS n
FROM stored_round_trip
WHERE client_ms IS NOT NULL
    AND event_id NOT IN (SELECT event_id FROM hop_copies)
    AND tool IN (SELECT tool FROM hop_bare_lines)
    AND coalesce(trip_id, '') NOT IN (SELECT trip_id FROM stored_served WHERE trip_id IS NOT NULL)
