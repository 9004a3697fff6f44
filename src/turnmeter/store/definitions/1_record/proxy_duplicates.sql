-- Events that are not to be counted, where a hooked client went through the proxy. The hooks' record is the richer.
CREATE TABLE proxy_duplicates AS
WITH linked AS (SELECT event_id, proxy_event_id, turn_id FROM stored_call WHERE proxy_event_id IS NOT NULL),
unanswered AS (
    SELECT
        event_id, source, outcome, started_s,
        max(CASE WHEN source = 'hooks' THEN started_s + duration_ms / 1000 END) OVER (
            PARTITION BY api, model,
                CAST(system_chars AS DOUBLE) + history_chars + tool_result_chars + agent_message_chars + new_input_chars
            ORDER BY started_s, source ROWS UNBOUNDED PRECEDING
        ) AS awaited_until_s
    FROM stored_call
    WHERE status IS NULL AND api IS NOT NULL AND model IS NOT NULL
),
breaches AS (SELECT event_id, turn_id, "limit", allowed, stopped FROM stored_breach)
-- A request that the proxy refused was never sent, and so is no call.
SELECT CASE WHEN proxy_event_id = 'refused' THEN event_id ELSE proxy_event_id END AS event_id FROM linked
UNION
-- A client that left before the response never learnt the proxy's id, so its call is known by size and time.
SELECT event_id FROM unanswered WHERE source = 'proxy' AND outcome = 'cancelled' AND started_s <= awaited_until_s
UNION
-- Both held the turn to the same budget.
SELECT theirs.event_id
FROM breaches AS theirs
JOIN stored_call AS proxied ON proxied.turn_id = theirs.turn_id
JOIN linked ON linked.proxy_event_id = proxied.event_id
JOIN breaches AS ours ON ours.turn_id = linked.turn_id AND ours.turn_id <> theirs.turn_id
WHERE ours."limit" = theirs."limit" AND ours.allowed = theirs.allowed AND ours.stopped = theirs.stopped;
