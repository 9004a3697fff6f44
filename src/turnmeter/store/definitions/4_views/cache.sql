-- The calls that a model took in, with what the prompt cache did for each. Rates are dollars for a token.
CREATE VIEW cache_calls AS
SELECT
    *,
    coalesce(context_tokens, input_tokens) AS context_size,
    coalesce(
        (CAST(catalog_tokens AS DOUBLE) + system_tokens) * coalesce(context_tokens / nullif(input_tokens, 0), 1), 0
    ) AS prefix_tokens,
    least(coalesce(cache_read_tokens, 0), coalesce(input_tokens, 0)) AS read_tokens,
    least(coalesce(cache_write_tokens, 0), greatest(coalesce(input_tokens, 0) - coalesce(cache_read_tokens, 0), 0))
        AS written_tokens,
    least(coalesce(cache_write_1h_tokens, 0) / greatest(coalesce(cache_write_tokens, 0), 1), 1) AS long_share,
    coalesce(api = 'anthropic' OR api LIKE 'bedrock%', false) AS marks_cache,
    input_price / 1e6 AS input_rate,
    output_price / 1e6 AS output_rate,
    read_price / 1e6 AS read_rate,
    -- What a token costs when it is not read from the cache.
    CASE WHEN written_tokens = 0 AND read_tokens = 0 THEN input_price
        ELSE write_price + long_share * (write_1h_price - write_price)
    END / 1e6 AS write_rate,
    marks_cache OR coalesce(write_price > input_price, false) AS reports_writes,
    -- Some APIs leave out a count of zero.
    input_tokens IS NOT NULL AND (cache_read_tokens IS NOT NULL OR marks_cache OR coalesce(api LIKE 'gemini%', false))
        AS reports_reads
FROM selected_calls
WHERE NOT embedding AND (outcome <> 'error' OR input_tokens IS NOT NULL);

-- Cache writes that nothing read. See `cache_writes`.
CREATE TABLE unread_writes AS
WITH judged AS (
    SELECT *, coalesce(max(read_s) OVER (PARTITION BY agent, model, catalog_chars, system_chars) > written_s, false)
        AS shared
    FROM cache_writes
)
SELECT
    alone,
    sum(CASE WHEN shared THEN own_calls ELSE calls END) AS calls,
    sum(CASE WHEN shared THEN own_tokens ELSE tokens END) AS tokens,
    round(sum(CASE WHEN shared THEN own_usd ELSE cost_usd END), 9) AS cost_usd,
    max(CASE WHEN shared THEN own_turn_id ELSE example_turn_id END) AS example_turn_id
FROM judged
WHERE CASE WHEN shared THEN own_tokens ELSE tokens END > 0
GROUP BY alone;

-- Each call with its thread: the part of its conversation between two cuts.
CREATE VIEW thread_calls AS
SELECT *, coalesce(cut_id, conversation_id, event_id) AS context_id
FROM cache_calls
WHERE input_tokens IS NOT NULL;

CREATE TABLE agent_threads AS
SELECT
    context_id, min(run_id) AS run_id, min(host) AS host, arg_max(model, started_s) AS model, count(*) AS calls,
    count(wait_ms) AS later_calls, count(CASE WHEN wait_ms IS NOT NULL AND read_tokens = 0 THEN 1 END) AS cold_calls,
    max(read_tokens) AS most_read, min(prefix_tokens) AS prefix_tokens, max(started_s) AS last_s,
    max(started_s + coalesce(duration_ms, 0) / 1000) AS ended_s, arg_max(context_size, started_s) AS last_context,
    arg_max(written_tokens, started_s) AS last_written
FROM thread_calls
GROUP BY context_id;

-- The calls that the simulator can replay. `draw` orders their sessions at random, but the same way every time.
CREATE VIEW replayable_calls AS
SELECT
    *, coalesce(session_id, conversation_id, event_id) AS session_key,
    (md5_number_lower(session_key) >> 12) / odds AS draw
FROM cache_calls
WHERE input_tokens IS NOT NULL;
