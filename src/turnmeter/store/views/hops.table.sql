-- One row for each call of an MCP tool, from both its ends or from the one that was recorded.
-- The hop is the caller's wait less the server's whole request, never less the handler.
WITH calls_made AS (
    SELECT
        trips.started_at AS started_at, trips.started_s AS started_s, trips.run_id AS run_id,
        trips.turn_id AS turn_id, trips.root_turn_id AS root_turn_id, trips.outer_turn_ids AS outer_turn_ids,
        trips.tool AS tool, server, provider,
        coalesce(lines.traffic, 'own') AS traffic,
        client_ms,
        coalesce(lines.request_ms, trips.request_ms) AS request_ms,
        coalesce(lines.handler_ms, trips.handler_ms) AS handler_ms,
        coalesce(links.joined, CASE WHEN coalesce(trips.request_ms, trips.handler_ms) IS NOT NULL THEN 'reply' END)
            AS joined,
        first_call, listing_ms, probe,
        -- A wait that was cut short, or that held other work, says nothing of the hop.
        NOT overlapped AND coalesce(trips.error_type, 'tool_error') = 'tool_error' AS clean_wait,
        coalesce(trips.argument_chars, lines.argument_chars) AS argument_chars,
        coalesce(trips.result_chars, lines.result_chars) AS result_chars,
        coalesce(trips.error_type, lines.error_type) AS error_type
    FROM round_trip_events AS trips
    LEFT JOIN hop_links AS links ON links.trip_event_id = trips.event_id
    LEFT JOIN stored_served AS lines ON lines.event_id = links.line_event_id
    WHERE trips.event_id NOT IN (SELECT event_id FROM hop_copies)
),
all_calls AS (
    SELECT * FROM calls_made
    UNION ALL
    SELECT
        started_at, started_s, run_id, turn_id, root_turn_id, outer_turn_ids,
        tool, NULL AS server, NULL AS provider, traffic,
        NULL AS client_ms, request_ms, handler_ms, NULL AS joined, false AS first_call, NULL AS listing_ms,
        false AS probe, false AS clean_wait, argument_chars, result_chars, error_type
    FROM served_events
    WHERE event_id NOT IN (SELECT line_event_id FROM hop_links)
)
SELECT
    *,
    CASE WHEN request_ms >= handler_ms THEN round(request_ms - handler_ms, 2) END AS framework_ms,
    CASE WHEN clean_wait AND client_ms >= request_ms THEN round(client_ms - request_ms, 2) END AS hop_ms
FROM all_calls
