-- What each declared tool cost, and how often it was called. A tool that the provider runs is known by its runs.
WITH weights AS (
    SELECT
        tool,
        sum(calls) AS declared_in,
        sum(catalog_tokens * share) AS total_tokens,
        sum(CASE WHEN catalog_tokens IS NOT NULL THEN counted_calls END) AS counted_calls,
        sum(catalog_usd * share) AS cost_usd,
        max(cost_missing) = 1 AS cost_missing,
        max(chars) AS chars
    FROM tool_declarations JOIN cache_groups ON cache_groups.catalog_id = tool_declarations.catalog_id
    GROUP BY tool
),
asked AS (SELECT tool, sum(calls) AS calls FROM tool_requests GROUP BY tool),
ran AS (SELECT tool, count(*) AS runs FROM tool_run_events GROUP BY tool)
SELECT
    weights.tool AS tool,
    CAST(round(total_tokens / counted_calls) AS BIGINT) AS tokens,
    coalesce(asked.calls, ran.runs, 0) AS calls,
    round(cost_usd, 9) AS cost_usd,
    CAST(round(total_tokens) AS BIGINT) AS total_tokens,
    chars, declared_in, chars = 0 AS deferred, cost_missing
FROM weights LEFT JOIN asked ON asked.tool = weights.tool LEFT JOIN ran ON ran.tool = weights.tool
