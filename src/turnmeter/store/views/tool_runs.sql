-- One row for each execution of a tool. Where no hook timed it, the wait before the call with its result stands in.
SELECT *, false AS estimated FROM tool_run_events
UNION ALL BY NAME
SELECT
    event_id, run_id, turn_id, outer_turn_ids, parent_turn_id, root_turn_id, session_id, turn_name, inferred, agent,
    labels, make_timestamp(CAST((started_s - wait_ms / 1000) * 1e6 AS BIGINT)) AS started_at,
    started_s - wait_ms / 1000 AS started_s, result.tool AS tool, wait_ms AS duration_ms, true AS estimated
FROM (SELECT *, unnest(tool_results) AS result FROM call_events) AS results
WHERE result.untimed
