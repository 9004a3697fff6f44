-- Calls with their tokens and cost, unfiltered. It holds no window, so that conditions reach the files.
WITH priced AS (
    SELECT
        *,
        usage.input_tokens AS input_tokens,
        usage.output_tokens AS output_tokens,
        usage.cache_read_tokens AS cache_read_tokens,
        usage.cache_write_tokens AS cache_write_tokens,
        usage.cache_write_1h_tokens AS cache_write_1h_tokens,
        usage.reasoning_tokens AS reasoning_tokens,
        usage.input_audio_tokens AS input_audio_tokens,
        usage.output_audio_tokens AS output_audio_tokens,
        usage.web_searches AS web_searches,
        -- The provider's count is shared out by size. Media and history that the provider holds have no size here, so
        -- they get what the text, at four characters a token, leaves over.
        CASE
            WHEN media_count > 0 OR server_history THEN least(ceil(input_chars / 4), input_tokens)
            WHEN input_chars > 0 THEN input_tokens
        END AS text_tokens
    FROM billed_calls
),
-- Rounding running totals makes the parts add up.
shared AS (
    SELECT
        *,
        CASE WHEN input_tokens IS NOT NULL THEN text_tokens / greatest(input_chars, 1) END AS tokens_per_char,
        tokens_per_char * catalog_chars + 0.5 AS to_catalog,
        to_catalog + tokens_per_char * system_chars AS to_system,
        to_system + tokens_per_char * history_chars AS to_history,
        to_history + tokens_per_char * tool_result_chars AS to_tool_results,
        to_tool_results + tokens_per_char * agent_message_chars AS to_agent_messages,
        input_tokens - text_tokens AS unsized_tokens
    FROM priced
)
SELECT
    * EXCLUDE (
        text_tokens, tokens_per_char, to_catalog, to_system, to_history, to_tool_results, to_agent_messages,
        unsized_tokens
    ),
    coalesce(cause IN ('reask', 'transport_retry', 'resend', 'fallback'), false) AS is_repeat,
    CASE WHEN cause IN ('transport_retry', 'resend', 'fallback') THEN wait_ms END AS backoff_ms,
    CASE WHEN outcome = 'error' THEN
        coalesce(nullif(concat_ws(' ', CASE WHEN status >= 300 THEN status END, error_type), ''), 'error')
    END AS failure,
    -- DuckDB would make a join of one longer list, which even queries that never read it would pay for.
    coalesce(
        stop_reason IN ('length', 'model_length') OR stop_reason IN ('max_tokens', 'max_output_tokens', 'MAX_TOKENS'),
        false
    ) AS capped,
    CASE WHEN capped THEN max_output_tokens END AS output_cap,
    TRY_CAST(floor(to_catalog) AS BIGINT) AS catalog_tokens,
    TRY_CAST(floor(to_system) - floor(to_catalog) AS BIGINT) AS system_tokens,
    TRY_CAST(floor(to_history) - floor(to_system) + CASE WHEN media_count > 0 THEN 0 ELSE unsized_tokens END AS BIGINT)
        AS history_tokens,
    TRY_CAST(floor(to_tool_results) - floor(to_history) AS BIGINT) AS tool_result_tokens,
    TRY_CAST(floor(to_agent_messages) - floor(to_tool_results) AS BIGINT) AS agent_message_tokens,
    TRY_CAST(text_tokens - floor(to_agent_messages) AS BIGINT) AS new_input_tokens,
    TRY_CAST(unsized_tokens * sign(media_count) AS BIGINT) AS media_tokens
FROM shared
