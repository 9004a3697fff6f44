-- In which minutes each turn and conversation has events. Facts relate only events that share one of these keys, so
-- this tells what else a new event bears on.
CREATE TABLE links AS
WITH events AS (
    SELECT started_s, turn_id, outer_turn_ids, conversation_id FROM stored_call
    UNION ALL SELECT started_s, turn_id, outer_turn_ids, NULL FROM stored_turn
    UNION ALL SELECT started_s, turn_id, outer_turn_ids, NULL FROM stored_tool_run
    UNION ALL SELECT started_s, turn_id, outer_turn_ids, NULL FROM stored_breach
)
SELECT DISTINCT floor(started_s / 60) AS minute, hash(id) AS key
FROM (
    SELECT started_s, unnest(list_append(list_append(outer_turn_ids, turn_id), conversation_id)) AS id FROM events
) AS named
WHERE id IS NOT NULL;
