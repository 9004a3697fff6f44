-- The facts, with what would only take room on disk.
CREATE VIEW all_calls AS
SELECT *, coalesce(outer_turn_ids[1], turn_id) AS root_turn_id FROM call_facts;

CREATE VIEW all_turns AS
SELECT
    * REPLACE (coalesce(root_turn_id, turn_id) AS root_turn_id),
    make_timestamp(CAST(started_s * 1e6 AS BIGINT)) AS started_at
FROM turn_facts;

-- What each agent spent in each selected turn, with the turns nested in it.
CREATE VIEW agent_spending AS
SELECT
    member_of AS turn_id,
    agent,
    count(CASE WHEN NOT embedding THEN 1 END) AS calls,
    sum(input_tokens) AS input_tokens,
    sum(output_tokens) AS output_tokens,
    sum(cost_usd) AS cost_usd,
    bool_or(usage_missing) AS usage_missing,
    bool_or(cost_missing) AS cost_missing,
    (max(started_s + coalesce(duration_ms, 0) / 1000) - min(started_s)) * 1000 AS duration_ms
FROM (
    SELECT *, unnest(list_append(outer_turn_ids, turn_id)) AS member_of
    FROM all_calls
    WHERE agent IS NOT NULL AND root_turn_id IN (SELECT root_turn_id FROM selected_roots)
) AS members
GROUP BY member_of, agent;

-- All that may be the id of a turn or a session. It spares building the facts where they are not kept.
CREATE VIEW recorded_ids AS
SELECT
    unnest(list_append(outer_turn_ids, turn_id)) AS turn_id,
    coalesce(labels['session'], session_id, 's' || coalesce(conversation_id, root_turn_id)) AS session_id
FROM call_events
UNION ALL
SELECT unnest(list_append(outer_turn_ids, turn_id)), coalesce(labels['session'], session_id) FROM turn_events;
