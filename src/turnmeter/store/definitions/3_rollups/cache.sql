-- What the cache did for each agent, model and catalog. The catalog opens the prompt, so it is the first to be cached.
CREATE TABLE cache_groups AS
WITH split AS (
    SELECT
        *,
        least(read_tokens, coalesce(catalog_tokens, 0)) AS catalog_read,
        least(read_tokens + written_tokens, coalesce(catalog_tokens, 0)) AS catalog_cached,
        least(coalesce(context_size * (stable_prefix_chars / nullif(input_chars, 0)), 0), context_size)
            AS stable_tokens,
        coalesce(cause = 'first' AND wait_ms IS NOT NULL AND history_tokens IS NOT NULL, false) AS resumes
    FROM cache_calls
)
SELECT
    slice, group_key, turn_name, inferred, agent, model, floor(started_s / 86400) * 86400 AS day_s, api, catalog_id,
    count(*) AS calls,
    count(input_tokens) AS counted_calls,
    sum(CASE WHEN reports_reads THEN input_tokens END) AS input_tokens,
    max(CASE WHEN compacted THEN 1e9 ELSE input_tokens END) AS largest_input,
    sum(read_tokens) AS read_tokens,
    sum(written_tokens) AS written_tokens,
    sum(read_tokens * (input_rate - read_rate) - written_tokens * (write_rate - input_rate)) AS saved_usd,
    max(CASE WHEN cost_missing OR input_rate IS NULL THEN 1 ELSE 0 END) AS cost_missing,
    sum(lost_tokens * (write_rate - read_rate)) AS lost_usd,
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
FROM split
GROUP BY ALL;

-- Cache writes that nothing read: those just before a break, and a conversation's last. Tools and system prompt are
-- shared, so they count as read if a later call with the like read anything. That call may be in a later slice, so a
-- row has its sums both ways, and `unread_writes` chooses.
CREATE TABLE cache_writes AS
WITH reads AS (
    SELECT slice, agent, model, catalog_chars, system_chars, max(started_s) AS read_s
    FROM cache_calls
    WHERE read_tokens > 0
    GROUP BY ALL
),
writes AS (
    SELECT
        slice, agent, model, catalog_chars, system_chars, started_s, turn_id, last_write_alone AS alone,
        written_tokens AS tokens, greatest(written_tokens - greatest(prefix_tokens - read_tokens, 0), 0) AS own_tokens,
        write_rate - input_rate AS premium
    FROM cache_calls
    WHERE last_write_alone IS NOT NULL
    UNION ALL
    SELECT
        slice, agent, model, catalog_chars, system_chars, started_s, turn_id, false,
        unread_tokens, unread_tokens, unread_usd / unread_tokens
    FROM cache_calls
    WHERE unread_tokens > 0
)
SELECT
    w.slice AS slice, w.agent AS agent, w.model AS model, w.catalog_chars AS catalog_chars,
    w.system_chars AS system_chars, alone, max(started_s) AS written_s, max(read_s) AS read_s,
    count(*) AS calls, sum(tokens) AS tokens, sum(tokens * premium) AS cost_usd, max(turn_id) AS example_turn_id,
    count(nullif(own_tokens, 0)) AS own_calls, sum(own_tokens) AS own_tokens, sum(own_tokens * premium) AS own_usd,
    max(CASE WHEN own_tokens > 0 THEN turn_id END) AS own_turn_id
FROM writes AS w
LEFT JOIN reads AS r
    ON r.slice = w.slice AND coalesce(r.agent, '') = coalesce(w.agent, '') AND r.model = w.model
    AND r.catalog_chars = w.catalog_chars AND r.system_chars = w.system_chars
GROUP BY w.slice, w.agent, w.model, w.catalog_chars, w.system_chars, alone, read_s > started_s
UNION ALL BY NAME
SELECT * FROM reads;
