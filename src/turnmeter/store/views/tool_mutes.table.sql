-- Tools whose results did not reach the model. Runs and results are matched by turn and tool, as mean sizes.
WITH largest AS (SELECT tool, max(result_chars) AS most_chars FROM tool_run_events GROUP BY tool),
received AS (
    SELECT
        turn_id, result.tool AS tool, count(*) AS results, avg(result.chars) AS chars,
        count(CASE WHEN result.stock THEN 1 END) AS stock
    FROM (SELECT turn_id, unnest(tool_results) AS result FROM call_events) AS results
    LEFT JOIN largest ON largest.tool = result.tool
    WHERE result.stock OR most_chars >= 200
    GROUP BY turn_id, result.tool
    HAVING bool_or(result.stock) OR avg(result.chars) <= 0.1 * max(most_chars)
),
returned AS (
    SELECT runs.turn_id, runs.tool, count(*) AS runs, avg(result_chars) AS chars, min(result_chars) AS fewest_chars
    FROM tool_run_events AS runs SEMI JOIN received ON received.turn_id = runs.turn_id AND received.tool = runs.tool
    WHERE result_chars IS NOT NULL
    GROUP BY runs.turn_id, runs.tool
)
SELECT
    received.tool AS tool,
    sum(CASE WHEN stock > 0 THEN stock ELSE results END) AS results,
    max(stock) > 0 AS stock,
    round(avg(returned.chars)) AS returned_chars,
    round(avg(received.chars)) AS received_chars,
    max(received.turn_id) AS example_turn_id
FROM received LEFT JOIN returned ON returned.turn_id = received.turn_id AND returned.tool = received.tool
-- A stock phrase is in order where the tool returned nothing, or that very phrase.
WHERE received.tool IS NOT NULL AND (
    (stock > 0 AND (returned.chars IS NULL OR (returned.chars > 0 AND abs(returned.chars - received.chars) > 2)))
    OR (
        returned.chars >= 200
        AND received.chars <= 0.1 * CASE WHEN runs > results THEN fewest_chars ELSE returned.chars END
    )
)
GROUP BY received.tool
