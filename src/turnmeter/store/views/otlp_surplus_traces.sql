-- The tool runs and turns of traces whose work is counted elsewhere.
IF ANY FROM (
    SELECT event_id FROM otlp_surplus_calls UNION ALL SELECT event_id FROM stored_tool_run WHERE span_id IS NULL
) AS elsewhere THEN
WITH counted_traces AS (
    SELECT DISTINCT trace_id FROM otlp_calls
    WHERE trace_id IS NOT NULL AND event_id NOT IN (SELECT event_id FROM otlp_surplus_calls)
),
-- A span stands at its end, behind every recorded run that had begun by then. Some clocks count whole milliseconds.
runs AS (
    SELECT
        event_id, trace_id, span_id, tool, started_s,
        CASE WHEN span_id IS NULL THEN started_s + coalesce(duration_ms, 0) / 1000 END AS recorded_until_s,
        CASE WHEN span_id IS NULL THEN started_s ELSE started_s + coalesce(duration_ms, 0) / 1000 + 0.001 END AS at_s
    FROM stored_tool_run
    WHERE span_id IS NULL OR trace_id NOT IN (SELECT trace_id FROM counted_traces)
),
-- In a trace with no call of its own, a run that overlaps one that we recorded of the same tool is that run.
recorded_runs AS (
    SELECT event_id, trace_id
    FROM (
        SELECT *, max(recorded_until_s) OVER (
            PARTITION BY tool ORDER BY at_s, event_id ROWS UNBOUNDED PRECEDING
        ) AS busy_until_s
        FROM runs
    ) AS swept
    WHERE span_id IS NOT NULL AND started_s <= busy_until_s + 0.001
)
SELECT event_id FROM recorded_runs
UNION ALL
SELECT event_id
FROM stored_turn
WHERE span_id IS NOT NULL
    AND trace_id NOT IN (SELECT trace_id FROM counted_traces)
    AND trace_id IN (SELECT trace_id FROM otlp_calls UNION ALL SELECT trace_id FROM recorded_runs)
OTHERWISE SELECT '' AS event_id WHERE false
