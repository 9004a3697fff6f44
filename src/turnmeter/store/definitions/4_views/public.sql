-- The views that docs/guides/reports.md promises, besides `TYPE_events`.
CREATE VIEW calls AS
SELECT
    n, e.* REPLACE (c.session_id AS session_id, c.unpriced_item AS unpriced_item),
    cost_usd, price_basis, usage_missing, cost_missing, unpriced_model, input_chars,
    estimated_input_tokens, estimated_output_tokens, estimated_cost_usd,
    is_repeat, rejected, backoff_ms, failure, capped, output_cap,
    catalog_tokens, system_tokens, history_tokens, tool_result_tokens, agent_message_tokens, new_input_tokens,
    media_tokens
FROM amended_calls AS e JOIN selected_calls AS c ON c.event_id = e.event_id;

CREATE VIEW turns AS
SELECT * EXCLUDE (
    slice, group_key, root_turn_id, mix, kind, started_s, latest_s, last_failed, first_token_ms, budget, model_ms,
    waiting_ms, loop_tool, loop_times, holds_loop, breached_calls, x, y
)
FROM selected_turns;

CREATE VIEW selected_hops AS
SELECT * FROM hop_ends WHERE caller_id IS NULL OR caller_id NOT IN (SELECT event_id FROM hop_ends);

CREATE VIEW hops AS
SELECT * EXCLUDE (event_id, caller_id, turn_name, inferred, session_id, agent, labels) FROM selected_hops;

CREATE VIEW deliveries AS
SELECT * EXCLUDE (
    started_s, outer_turn_ids, root_turn_id, turn_name, inferred, session_id, agent, labels, copies, unseen
)
FROM selected_deliveries;

-- A session's figures are of its selected calls, so that sessions add up to the bill.
CREATE VIEW sessions AS
WITH parts AS (
    SELECT
        session_id, root_turn_id, agent, started_s, started_s + coalesce(duration_ms, 0) / 1000 AS ended_s,
        CASE WHEN embedding THEN 0 ELSE 1 END AS calls, input_tokens, output_tokens, cost_usd, usage_missing,
        cost_missing, CASE WHEN NOT embedding THEN coalesce(context_tokens, input_tokens) END AS context_tokens
    FROM selected_calls
    WHERE session_id IS NOT NULL
    UNION ALL
    SELECT
        session_id, turn_id, agent, started_s, started_s + duration_ms / 1000, 0, NULL, NULL, NULL, false, false, NULL
    FROM selected_turns
    WHERE parent_turn_id IS NULL AND calls = 0
)
SELECT
    session_id,
    arg_min(agent, started_s) AS agent,
    make_timestamp(CAST(min(started_s) * 1e6 AS BIGINT)) AS started_at,
    round((max(ended_s) - min(started_s)) * 1000, 1) AS duration_ms,
    count(DISTINCT root_turn_id) AS turns,
    sum(calls) AS calls,
    CASE WHEN bool_or(usage_missing) THEN sum(input_tokens) ELSE coalesce(sum(input_tokens), 0) END AS input_tokens,
    CASE WHEN bool_or(usage_missing) THEN sum(output_tokens) ELSE coalesce(sum(output_tokens), 0) END AS output_tokens,
    max(context_tokens) AS peak_context_tokens,
    CASE WHEN bool_or(cost_missing) THEN sum(cost_usd) ELSE coalesce(sum(cost_usd), 0) END AS cost_usd,
    bool_or(usage_missing) AS usage_missing,
    bool_or(cost_missing) AS cost_missing
FROM parts
GROUP BY session_id;

-- One row for each execution of a tool. Where no hook timed it, the wait before the call with its result stands in.
CREATE VIEW tool_runs AS
SELECT *, false AS estimated FROM tool_run_events
UNION ALL BY NAME
SELECT
    event_id, run_id, turn_id, outer_turn_ids, parent_turn_id, root_turn_id, session_id, turn_name, inferred, agent,
    labels, make_timestamp(CAST((started_s - wait_ms / 1000) * 1e6 AS BIGINT)) AS started_at,
    started_s - wait_ms / 1000 AS started_s, result.tool AS tool, wait_ms AS duration_ms, true AS estimated
FROM (SELECT *, unnest(tool_results) AS result FROM call_events) AS results
WHERE result.untimed;

-- One row for each spoken turn that was answered aloud. The stages and the rest add up to its wait.
CREATE VIEW voice_latencies AS
SELECT
    *,
    round(greatest(
        duration_ms - coalesce(transcription_ms, 0) - coalesce(end_of_turn_ms, 0) - coalesce(model_ms, 0)
        - coalesce(tools_ms, 0) - coalesce(synthesis_ms, 0),
        0
    ), 1) AS rest_ms
FROM voice_latency_events;
