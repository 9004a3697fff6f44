-- A catalog is written again in every segment that refers to it.
CREATE TABLE catalogs AS
SELECT catalog_id, any_value(tools) AS tools FROM stored_catalog GROUP BY catalog_id;

-- Each tool of each catalog, with its share of the catalog's weight. A deferred tool has none.
CREATE TABLE tool_declarations AS
WITH listed AS (SELECT catalog_id, unnest(tools) AS declared FROM catalogs),
sized AS (
    SELECT
        catalog_id, declared.name AS tool, sum(CASE WHEN declared.deferred THEN 0 ELSE declared.chars END) AS chars,
        max(CASE WHEN declared.built_in THEN 1 ELSE 0 END) AS built_in
    FROM listed
    GROUP BY catalog_id, declared.name
)
SELECT catalog_id, tool, chars, built_in, chars / greatest(sum(chars) OVER (PARTITION BY catalog_id), 1) AS share
FROM sized;

-- What each declared tool cost each agent, and how often that agent called it. One that the provider runs is known by
-- its runs, or not.
CREATE TABLE tool_weights AS
WITH weights AS (
    SELECT
        agent, tool,
        sum(calls) AS declared_in,
        sum(catalog_tokens * share) AS total_tokens,
        sum(CASE WHEN catalog_tokens IS NOT NULL THEN counted_calls END) AS counted_calls,
        sum(catalog_usd * share) AS cost_usd,
        max(cost_missing) = 1 AS cost_missing,
        max(chars) AS chars,
        max(built_in) AS built_in
    FROM tool_declarations JOIN cache_groups ON cache_groups.catalog_id = tool_declarations.catalog_id
    GROUP BY agent, tool
),
asked AS (SELECT agent, tool, sum(calls) AS calls FROM tool_requests GROUP BY agent, tool),
ran AS (SELECT agent, tool, count(*) AS runs FROM unasked_runs GROUP BY agent, tool)
SELECT
    weights.agent AS agent,
    weights.tool AS tool,
    CAST(round(total_tokens / counted_calls) AS BIGINT) AS tokens,
    coalesce(asked.calls, ran.runs, CASE WHEN built_in = 0 THEN 0 END) AS calls,
    round(cost_usd, 9) AS cost_usd,
    CAST(round(total_tokens) AS BIGINT) AS total_tokens,
    chars, declared_in, chars = 0 AS deferred, cost_missing
FROM weights
LEFT JOIN asked ON asked.tool = weights.tool AND asked.agent IS NOT DISTINCT FROM weights.agent
LEFT JOIN ran ON ran.tool = weights.tool AND ran.agent IS NOT DISTINCT FROM weights.agent;
