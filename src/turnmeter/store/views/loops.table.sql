-- Turns in which one tool, with the same arguments, gave the same result three times or more.
SELECT
    turn_id,
    min(root_turn_id) AS root_turn_id,
    arg_max(result.tool, result.repeats) AS tool,
    max(result.repeats) + 1 AS times
FROM (
    SELECT turn_id, root_turn_id, unnest(tool_results) AS result FROM call_events WHERE turn_id IS NOT NULL
) AS results
WHERE result.repeats >= 2
GROUP BY turn_id
