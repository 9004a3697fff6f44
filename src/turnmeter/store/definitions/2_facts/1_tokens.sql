-- Each call with what follows from that call alone. `billed_calls` is `loaded_calls` with its cost, from `billing`.
CREATE TABLE priced_calls AS
-- The provider's count is shared out by size. Media and history that the provider holds have no size here, so they get
-- what the text, at four characters a token, leaves over. Rounding running totals makes the parts add up.
WITH shared AS (
    SELECT
        *,
        CASE
            WHEN media_count > 0 OR server_history THEN least(ceil(input_chars / 4), input_tokens)
            WHEN input_chars > 0 THEN input_tokens
        END AS text_tokens,
        CASE WHEN input_tokens IS NOT NULL THEN text_tokens / greatest(input_chars, 1) END AS tokens_per_char,
        tokens_per_char * catalog_chars + 0.5 AS to_catalog,
        to_catalog + tokens_per_char * system_chars AS to_system,
        to_system + tokens_per_char * history_chars AS to_history,
        to_history + tokens_per_char * tool_result_chars AS to_tool_results,
        to_tool_results + tokens_per_char * agent_message_chars AS to_agent_messages,
        input_tokens - text_tokens AS unsized_tokens
    FROM billed_calls
)
SELECT
    -- Only what sums, filters and later steps need. The view `calls` takes the rest from the record.
    slice, event_id, started_s, run_id, turn_id, outer_turn_ids, root_turn_id, session_id, conversation_id, turn_name,
    inferred, agent, labels, embedding, source, api, host, model, stream, cause, provoked_by, layer, wait_ms,
    outcome, error_type, stop_reason, duration_ms, first_byte_ms, first_token_ms, catalog_id, tool_count, tool_calls,
    tool_results, catalog_chars, system_chars, greatest(history_chars, agent_message_chars) AS message_chars,
    history_chars, tool_result_chars, new_input_chars, agent_message_chars, media_count, service_tier, cache_asked,
    server_history, reply_chars, cache_break, rewritten_message, stable_prefix_chars, context_tokens, compaction,
    input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, cache_write_1h_tokens, reasoning_tokens,
    cost_usd, output_usd, fees_usd, price_basis, usage_missing, cost_missing, unpriced_model, unpriced_item, input_chars,
    estimated_input_tokens, estimated_output_tokens, estimated_cost_usd,
    input_price, output_price, read_price, write_price, write_1h_price, band_from_tokens, band_to_tokens,
    coalesce(cause IN ('reask', 'transport_retry', 'resend', 'fallback'), false) AS is_repeat,
    CASE WHEN cause IN ('transport_retry', 'resend', 'fallback') THEN wait_ms END AS backoff_ms,
    CASE WHEN outcome = 'error' THEN
        coalesce(nullif(concat_ws(' ', CASE WHEN status >= 300 THEN status END, error_type), ''), 'error')
    END AS failure,
    -- DuckDB would make a join of one longer list.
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
FROM shared;
