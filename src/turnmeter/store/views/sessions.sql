-- One row for each conversation.
SELECT
    session_id,
    min(started_at) AS started_at,
    count(DISTINCT root_turn_id) AS turns,
    count(CASE WHEN NOT embedding THEN 1 END) AS calls,
    sum(cost_usd) AS cost_usd,
    bool_or(cost_missing) AS cost_missing
FROM calls
WHERE session_id IS NOT NULL
GROUP BY session_id
