-- What each agent spent in each selected turn, with the turns nested in it.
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
FROM turn_calls
WHERE agent IS NOT NULL
GROUP BY member_of, agent
