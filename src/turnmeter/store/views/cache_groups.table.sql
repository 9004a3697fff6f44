-- What the cache did for each agent, model and catalog. The catalog opens the prompt, so it is the first to be cached.
WITH split AS (
    SELECT
        *,
        least(read_tokens, coalesce(catalog_tokens, 0)) AS catalog_read,
        least(read_tokens + written_tokens, coalesce(catalog_tokens, 0)) AS catalog_cached,
        least(coalesce(context_size * (stable_prefix_chars / nullif(input_chars, 0)), 0), context_size)
            AS stable_tokens,
        coalesce(cause = 'first' AND wait_ms IS NOT NULL AND history_tokens IS NOT NULL, false) AS resumes
    FROM cache_calls
),
judged AS (
    SELECT
        *,
        -- No provider caches under 1,024 tokens, and nothing is sure to last over five minutes.
        reports_reads AND read_tokens + written_tokens = 0 AND stable_tokens >= 1024 AND NOT server_history
            AND coalesce(wait_ms, 0) < 300000 AND coalesce(read_rate < input_rate, true) AS uncached
    FROM split
)
SELECT
    agent, model, api, catalog_id,
    count(*) AS calls,
    count(input_tokens) AS counted_calls,
    sum(CASE WHEN reports_reads THEN input_tokens END) AS input_tokens,
    sum(read_tokens) AS read_tokens,
    sum(written_tokens) AS written_tokens,
    sum(read_tokens * (input_rate - read_rate) - written_tokens * (write_rate - input_rate)) AS saved_usd,
    max(CASE WHEN cost_missing OR input_rate IS NULL THEN 1 ELSE 0 END) AS cost_missing,
    count(CASE WHEN uncached THEN 1 END) AS uncached_calls,
    sum(CASE WHEN uncached THEN stable_tokens END) AS uncached_tokens,
    sum(CASE WHEN uncached THEN stable_tokens * (input_rate - read_rate) END) AS uncached_usd,
    max(CASE WHEN uncached THEN turn_id END) AS uncached_turn_id,
    max(tool_count) AS tool_count,
    sum(catalog_tokens) AS catalog_tokens,
    sum(catalog_read) AS catalog_read_tokens,
    sum(
        catalog_read * read_rate + (catalog_cached - catalog_read) * write_rate
        + (catalog_tokens - catalog_cached) * input_rate
    ) AS catalog_usd,
    count(CASE WHEN cause = 'first' THEN 1 END) AS openings,
    count(CASE WHEN resumes THEN 1 END) AS resumed,
    count(CASE WHEN resumes AND read_tokens < stable_tokens / 2 THEN 1 END) AS resumed_cold,
    sum(CASE WHEN resumes THEN context_size - prefix_tokens - new_input_tokens END) AS carried_tokens,
    sum(CASE WHEN read_tokens + written_tokens = 0 THEN input_rate ELSE read_rate END) AS read_rates,
    sum(write_rate) AS write_rates,
    count(write_rate) AS priced_calls
FROM judged
GROUP BY agent, model, api, catalog_id
