-- The requests that two retry layers both repeated. Each resend begins another round of the SDK's own retries.
CREATE TABLE retry_stacks AS
WITH attempts AS (
    SELECT
        event_id, started_s, turn_id, conversation_id, cause, layer, provoked_by, duration_ms, wait_ms,
        count(CASE WHEN cause NOT IN ('transport_retry', 'resend') THEN 1 END) OVER so_far AS chain,
        count(CASE WHEN cause <> 'transport_retry' THEN 1 END) OVER so_far AS round
    FROM priced_calls
    WHERE NOT embedding AND turn_id IN (SELECT turn_id FROM priced_calls WHERE cause = 'resend')
    WINDOW so_far AS (PARTITION BY turn_id, conversation_id ORDER BY started_s, event_id ROWS UNBOUNDED PRECEDING)
),
rounds AS (
    SELECT
        turn_id, conversation_id, chain,
        arg_min(event_id, started_s) AS event_id,
        min(started_s) AS first_s,
        count(*) AS attempts,
        min(CASE WHEN cause = 'resend' THEN layer END) AS outer_layer,
        min(CASE WHEN cause = 'transport_retry' THEN layer END) AS inner_layer,
        min(provoked_by) AS provoked_by,
        sum(CASE WHEN cause IN ('transport_retry', 'resend') THEN coalesce(duration_ms, 0) + coalesce(wait_ms, 0) END)
            AS time_ms
    FROM attempts
    GROUP BY turn_id, conversation_id, chain, round
),
chains AS (
    SELECT
        arg_min(event_id, first_s) AS first_id,
        count(*) AS outer_tries,
        max(attempts) AS inner_tries,
        sum(attempts) AS attempts,
        min(outer_layer) AS outer_layer,
        min(inner_layer) AS inner_layer,
        min(provoked_by) AS provoked_by,
        sum(time_ms) AS time_ms
    FROM rounds
    GROUP BY turn_id, conversation_id, chain
)
SELECT call.*, chains.* EXCLUDE (first_id)
FROM chains JOIN call_keys AS call ON call.event_id = chains.first_id
WHERE outer_tries > 1 AND inner_tries > 1;

-- Tools whose results did not reach the model. Runs and results are matched by turn and tool, as mean sizes.
CREATE TABLE mute_results AS
WITH received AS (
    SELECT
        turn_id, result.tool AS tool, min(event_id) AS event_id, count(*) AS results, avg(result.chars) AS chars,
        count(CASE WHEN result.stock THEN 1 END) AS stock
    FROM (
        SELECT event_id, turn_id, unnest(tool_results) AS result FROM priced_calls WHERE turn_id IS NOT NULL
    ) AS results
    WHERE result.tool IS NOT NULL
    GROUP BY turn_id, result.tool
),
returned AS (
    SELECT turn_id, tool, count(result_chars) AS runs, avg(result_chars) AS chars, min(result_chars) AS fewest_chars
    FROM loaded_tool_runs
    GROUP BY turn_id, tool
),
mute AS (
    SELECT
        event_id AS call_id, received.tool AS tool, CASE WHEN stock > 0 THEN stock ELSE results END AS results,
        stock > 0 AS stock, returned.chars AS returned_chars, received.chars AS received_chars
    FROM received LEFT JOIN returned ON returned.turn_id = received.turn_id AND returned.tool = received.tool
    -- A stock phrase is in order where the tool returned nothing, or that very phrase.
    WHERE (stock > 0 AND (returned.chars IS NULL OR (returned.chars > 0 AND abs(returned.chars - received.chars) > 2)))
        OR (
            returned.chars >= 200
            AND received.chars <= 0.1 * CASE WHEN runs > results THEN fewest_chars ELSE returned.chars END
        )
)
SELECT call.*, mute.* EXCLUDE (call_id) FROM mute JOIN call_keys AS call ON call.event_id = mute.call_id;

-- Runs that no call of their turn asked for, as of a tool that the provider runs.
CREATE TABLE unasked_runs AS
SELECT
    r.slice AS slice, r.started_s AS started_s, r.run_id AS run_id, r.agent AS agent, t.model AS model,
    r.labels AS labels, t.session_id AS session_id, r.turn_id AS turn_id, r.outer_turn_ids AS outer_turn_ids, tool
FROM loaded_tool_runs AS r
ANTI JOIN (SELECT turn_id AS asked_in, unnest(tool_calls) AS asked_for FROM priced_calls) AS asked
    ON asked.asked_in = r.turn_id AND asked.asked_for = r.tool
LEFT JOIN loaded_turn_facts AS t ON t.turn_id = r.turn_id
WHERE r.slice > 0 AND (t.turn_id IS NULL OR t.has_catalog);

-- Each breach of a budget, with what its turn cost.
CREATE TABLE breaches AS
SELECT
    b.slice AS slice, b.event_id AS event_id, b.started_s AS started_s, b.run_id AS run_id, b.agent AS agent,
    t.model AS model, b.labels AS labels, t.session_id AS session_id, b.turn_id AS turn_id,
    b.outer_turn_ids AS outer_turn_ids, "limit", allowed, spent, stopped, overshot, scope, cost_usd, cost_missing
FROM loaded_breaches AS b LEFT JOIN loaded_turn_facts AS t ON t.turn_id = b.turn_id
WHERE b.slice > 0;

-- From when to when each slice's rows tell of something. A turn counts with all of its outermost turn.
CREATE VIEW extents AS
WITH roots AS (
    SELECT root_turn_id, min(started_s) AS from_s, max(started_s) AS to_s
    FROM (
        SELECT root_turn_id, started_s FROM priced_calls UNION ALL SELECT root_turn_id, started_s FROM loaded_turns
    ) AS events
    GROUP BY root_turn_id
)
SELECT slice, min(from_s) AS from_s, max(to_s) AS to_s
FROM (
    SELECT slice, from_s, to_s FROM loaded_turn_facts AS t JOIN roots ON roots.root_turn_id = t.root_turn_id
    UNION ALL SELECT slice, started_s, started_s FROM priced_calls
    UNION ALL SELECT slice, started_s, started_s FROM loaded_tool_runs
    UNION ALL SELECT slice, started_s, started_s FROM loaded_breaches
) AS times
WHERE slice > 0
GROUP BY slice;
