-- The selected calls, summed by everything that reports tell apart. One pass over the files feeds most tables.
SELECT
    group_key, agent, host, model, api, source, stream, embedding, cause, layer, provoked_by, is_repeat,
    outcome, error_type, failure, stop_reason, output_cap, price_basis, unpriced_model, usage_missing, cost_missing,
    unpriced_item,
    count(*) AS attempts,
    sum(input_tokens) AS input_tokens,
    sum(output_tokens) AS output_tokens,
    sum(cache_read_tokens) AS cache_read_tokens,
    sum(cache_write_tokens) AS cache_write_tokens,
    sum(reasoning_tokens) AS reasoning_tokens,
    sum(cost_usd) AS cost_usd,
    sum(duration_ms) AS call_ms,
    sum(backoff_ms) AS backoff_ms,
    sum(estimated_input_tokens) AS estimated_input_tokens,
    sum(estimated_output_tokens) AS estimated_output_tokens,
    sum(estimated_cost_usd) AS estimated_cost_usd,
    sum(catalog_tokens) AS catalog_tokens,
    sum(system_tokens) AS system_tokens,
    sum(history_tokens) AS history_tokens,
    sum(tool_result_tokens) AS tool_result_tokens,
    sum(agent_message_tokens) AS agent_message_tokens,
    sum(new_input_tokens) AS new_input_tokens,
    sum(media_tokens) AS media_tokens,
    min(started_s) AS earliest_s,
    max(started_s) AS latest_s,
    max(CASE WHEN is_repeat OR capped OR usage_missing OR cost_missing OR outcome <> 'ok' THEN turn_id END) AS example_turn_id,
    capped
FROM selected_calls
GROUP BY
    group_key, agent, host, model, api, source, stream, embedding, cause, layer, provoked_by, is_repeat,
    outcome, error_type, failure, stop_reason, output_cap, price_basis, unpriced_model, usage_missing, cost_missing,
    unpriced_item, capped
