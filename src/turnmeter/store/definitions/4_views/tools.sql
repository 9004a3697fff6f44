-- A catalog is written again in every segment that refers to it.
CREATE TABLE catalogs AS
SELECT catalog_id, any_value(tools) AS tools FROM stored_catalog GROUP BY catalog_id;

-- Each tool of each catalog, with its share of the catalog's weight. A deferred tool has none.
CREATE TABLE tool_declarations AS
WITH listed AS (SELECT catalog_id, unnest(tools) AS declared FROM catalogs),
sized AS (
    SELECT catalog_id, declared.name AS tool, sum(CASE WHEN declared.deferred THEN 0 ELSE declared.chars END) AS chars
    FROM listed
    GROUP BY catalog_id, declared.name
)
SELECT catalog_id, tool, chars, chars / greatest(sum(chars) OVER (PARTITION BY catalog_id), 1) AS share
FROM sized;

-- What each declared tool cost, and how often it was called. A tool that the provider runs is known by its runs.
CREATE TABLE tool_weights AS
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
ran AS (SELECT tool, count(*) AS runs FROM unasked_runs GROUP BY tool)
SELECT
    weights.tool AS tool,
    CAST(round(total_tokens / counted_calls) AS BIGINT) AS tokens,
    coalesce(asked.calls, ran.runs, 0) AS calls,
    round(cost_usd, 9) AS cost_usd,
    CAST(round(total_tokens) AS BIGINT) AS total_tokens,
    chars, declared_in, chars = 0 AS deferred, cost_missing
FROM weights LEFT JOIN asked ON asked.tool = weights.tool LEFT JOIN ran ON ran.tool = weights.tool;
