-- The selected calls that a model took in, with what a token of theirs costs in dollars.
WITH capped AS (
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
        coalesce(api = 'anthropic' OR api LIKE 'bedrock%', false) AS marks_cache
    FROM selected_calls
    WHERE NOT embedding AND (outcome <> 'error' OR input_tokens IS NOT NULL)
)
SELECT
    *,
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
FROM capped
