-- Events that are not to be counted, where a hooked client went through the proxy. The hooks' record is the richer.
IF ANY FROM stored_call WHERE proxy_event_id IS NOT NULL OR source = 'proxy' THEN
WITH linked AS (SELECT event_id, proxy_event_id, turn_id FROM stored_call WHERE proxy_event_id IS NOT NULL),
unanswered AS (
    SELECT
        event_id, source, outcome, api, model, started_s, duration_ms,
        CAST(system_chars AS DOUBLE) + history_chars + tool_result_chars + agent_message_chars + new_input_chars
            AS chars
    FROM stored_call
    WHERE status IS NULL
),
breaches AS (SELECT event_id, turn_id, "limit", allowed, stopped FROM stored_breach)
-- A request that the proxy refused was never sent, and so is no call.
SELECT CASE WHEN proxy_event_id = 'refused' THEN event_id ELSE proxy_event_id END AS event_id FROM linked
UNION
-- A client that left before the response never learnt the proxy's id, so its call is known by size and time.
SELECT proxied.event_id
FROM unanswered AS proxied
JOIN unanswered AS hooked ON hooked.api = proxied.api AND hooked.model = proxied.model AND hooked.chars = proxied.chars
WHERE proxied.source = 'proxy' AND proxied.outcome = 'cancelled' AND hooked.source = 'hooks'
    AND proxied.started_s BETWEEN hooked.started_s AND hooked.started_s + hooked.duration_ms / 1000
UNION
-- Both held the turn to the same budget.
SELECT theirs.event_id
FROM breaches AS theirs
JOIN stored_call AS proxied ON proxied.turn_id = theirs.turn_id
JOIN linked ON linked.proxy_event_id = proxied.event_id
JOIN breaches AS ours ON ours.turn_id = linked.turn_id AND ours.turn_id <> theirs.turn_id
WHERE ours."limit" = theirs."limit" AND ours.allowed = theirs.allowed AND ours.stopped = theirs.stopped
OTHERWISE SELECT '' AS event_id WHERE false
