-- The server's line for each selected round trip. If servers in a chain each logged an id, the outermost took longest.
SELECT
    trips.event_id AS trip_event_id,
    arg_max(lines.event_id, coalesce(lines.request_ms, 0)) AS line_event_id,
    'id' AS joined
FROM round_trip_events AS trips JOIN stored_served AS lines ON lines.trip_id = trips.trip_id
GROUP BY trips.event_id
UNION ALL
SELECT trip_event_id, line_event_id, 'match' AS joined FROM hop_matches
