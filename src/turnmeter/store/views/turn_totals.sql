-- One row for each turn, whole, with the turns nested in it rolled up. A turn with no end event is told by its calls.
WITH totals AS (
    SELECT
        member_of AS turn_id,
        min(member_parent) AS parent_turn_id,
        min(CASE WHEN own THEN turn_name END) AS turn_name,
        bool_and(own AND inferred) AS inferred,
        arg_min(run_id, started_s) AS run_id,
        arg_min(agent, started_s) AS agent,
        arg_min(CASE WHEN own THEN labels END, started_s) AS labels,
        arg_min(CASE WHEN NOT embedding THEN model END, started_s) AS model,
        arg_min(tool_count, started_s) AS tool_count,
        min(started_s) AS started_s,
        max(started_s + coalesce(duration_ms, 0) / 1000) AS ended_s,
        count(CASE WHEN NOT embedding THEN 1 END) AS calls,
        count(CASE WHEN embedding OR coalesce(cause, 'first') = 'first' THEN 1 END) AS openings,
        count(CASE WHEN is_repeat THEN 1 END) AS repeats,
        sum(input_tokens) AS input_tokens,
        sum(output_tokens) AS output_tokens,
        max(CASE WHEN NOT embedding THEN coalesce(context_tokens, input_tokens) END) AS peak_context_tokens,
        sum(cost_usd) AS cost_usd,
        bool_or(usage_missing) AS usage_missing,
        bool_or(cost_missing) AS cost_missing,
        sum(duration_ms) AS call_ms,
        sum(backoff_ms) AS backoff_ms,
        arg_max(
            CASE WHEN NOT embedding THEN CASE outcome
                WHEN 'error' THEN 'failed: ' || failure
                WHEN 'cancelled' THEN outcome
                ELSE coalesce(stop_reason, outcome)
            END END,
            started_s + coalesce(duration_ms, 0) / 1000
        ) AS last_result
    FROM turn_calls
    GROUP BY member_of
),
ends AS (
    SELECT * FROM stored_turn
    WHERE turn_id IS NOT NULL AND $in_selected_turns
        AND event_id NOT IN (SELECT event_id FROM resumed_ends)
        AND event_id NOT IN (SELECT event_id FROM surplus_events)
)
SELECT
    coalesce(totals.turn_id, ends.turn_id) AS turn_id,
    coalesce(ends.turn_name, totals.turn_name) AS turn_name,
    coalesce(ends.parent_turn_id, totals.parent_turn_id) AS parent_turn_id,
    coalesce(ends.run_id, totals.run_id) AS run_id,
    coalesce(ends.agent, totals.agent) AS agent,
    CASE WHEN ends.turn_id IS NULL THEN totals.labels ELSE ends.labels END AS labels,
    coalesce(ends.inferred, totals.inferred) AS inferred,
    ends.turn_id IS NOT NULL AS ended,
    make_timestamp(CAST(coalesce(ends.started_s, totals.started_s) * 1e6 AS BIGINT)) AS started_at,
    -- A streamed response makes its calls after the handler's turn has ended. Stored times are rounded.
    CASE WHEN ends.duration_ms IS NULL OR totals.ended_s > ends.started_s + ends.duration_ms / 1000 + 0.001
        THEN round((totals.ended_s - coalesce(ends.started_s, totals.started_s)) * 1000, 3)
        ELSE ends.duration_ms
    END AS duration_ms,
    ends.error_type AS error_type,
    totals.last_result AS last_result,
    totals.model AS model,
    totals.tool_count AS tool_count,
    coalesce(totals.calls, 0) AS calls,
    coalesce(totals.openings, 0) AS openings,
    coalesce(totals.repeats, 0) AS repeats,
    CASE WHEN totals.usage_missing THEN totals.input_tokens ELSE coalesce(totals.input_tokens, 0) END AS input_tokens,
    CASE WHEN totals.usage_missing THEN totals.output_tokens ELSE coalesce(totals.output_tokens, 0) END
        AS output_tokens,
    totals.peak_context_tokens AS peak_context_tokens,
    CASE WHEN totals.cost_missing THEN totals.cost_usd ELSE coalesce(totals.cost_usd, 0) END AS cost_usd,
    coalesce(totals.usage_missing, false) AS usage_missing,
    coalesce(totals.cost_missing, false) AS cost_missing,
    coalesce(totals.call_ms, 0) AS call_ms,
    coalesce(totals.backoff_ms, 0) AS backoff_ms
FROM totals FULL JOIN ends ON ends.turn_id = totals.turn_id
