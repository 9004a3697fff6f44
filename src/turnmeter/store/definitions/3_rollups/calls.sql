-- Calls, summed by everything that reports tell apart.
CREATE TABLE call_groups AS
SELECT
    slice, group_key, turn_name, inferred, agent, model, floor(started_s / 86400) * 86400 AS day_s,
    host, api, source, stream, embedding, cause, layer, provoked_by, is_repeat, rejected, rejected_by,
    outcome, error_type, failure, stop_reason, capped, output_cap,
    price_basis, unpriced_model, unpriced_item, usage_missing, cost_missing,
    coalesce(duration_ms, first_token_ms) IS NOT NULL AS timed,
    count(*) AS attempts,
    sum(input_tokens) AS input_tokens,
    sum(output_tokens) AS output_tokens,
    sum(cache_read_tokens) AS cache_read_tokens,
    sum(cache_write_tokens) AS cache_write_tokens,
    sum(reasoning_tokens) AS reasoning_tokens,
    sum(cost_usd) AS cost_usd,
    sum(duration_ms) AS call_ms,
    sum(backoff_ms) AS backoff_ms,
    count(nullif(reply_chars, 0)) AS replies,
    sum(reply_chars) AS reply_chars,
    sum(CASE WHEN reply_chars > 0 THEN duration_ms END) AS reply_ms,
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
    max(CASE
        WHEN is_repeat OR capped OR usage_missing OR cost_missing OR outcome <> 'ok' OR stop_reason LIKE '%exceeded'
        THEN turn_id
    END) AS example_turn_id
FROM selected_calls
GROUP BY ALL;

-- The turns in which each layer repeated the most calls.
CREATE TABLE worst_repeats AS
SELECT slice, agent, model, cause, layer, turn_id, repeats, toll
FROM (
    SELECT DISTINCT slice, agent, model, cause, layer, turn_id, turn_repeats AS repeats, turn_repeats_toll AS toll
    FROM selected_calls
    WHERE turn_repeats IS NOT NULL
) AS repeating
QUALIFY row_number() OVER (
    PARTITION BY slice, agent, model, cause, layer ORDER BY repeats DESC, toll DESC NULLS LAST, turn_id
) <= 5;

CREATE TABLE hourly_costs AS
SELECT
    slice, agent, model, floor(started_s / 3600) * 3600 AS hour_s,
    count(*) AS calls, sum(cost_usd) AS cost_usd, bool_or(cost_missing) AS cost_missing
FROM selected_calls
GROUP BY ALL;

-- How long successful calls took, as histograms. See `analysis/percentiles.py`.
CREATE TABLE call_samples AS
WITH samples AS (
    SELECT
        slice, group_key, turn_name, inferred, agent, model,
        unnest(['ms', 'first_token_ms', 'first_byte_ms']) AS measure,
        unnest([duration_ms, first_token_ms, first_byte_ms]) AS value
    FROM selected_calls
    WHERE outcome = 'ok' AND NOT embedding AND coalesce(duration_ms, first_token_ms) IS NOT NULL
),
large AS (SELECT slice FROM selected_calls GROUP BY slice HAVING count(*) > 10000)
SELECT slice, group_key, turn_name, inferred, agent, model, measure, max(value) AS value, count(*) AS samples
FROM samples
WHERE value IS NOT NULL
GROUP BY
    slice, group_key, turn_name, inferred, agent, model, measure,
    CASE WHEN slice IN (SELECT slice FROM large) THEN floor(ln(greatest(value, 0.001)) * 100) ELSE value END;

-- How often models asked for each tool, under each catalog.
CREATE TABLE tool_requests AS
SELECT slice, agent, model, catalog_id, tool, count(*) AS calls, max(turn_id) AS example_turn_id
FROM (SELECT slice, agent, model, catalog_id, turn_id, unnest(tool_calls) AS tool FROM selected_calls) AS asked
GROUP BY ALL;
