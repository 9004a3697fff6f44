-- The calls that came in as other libraries' spans.
CREATE VIEW call_spans AS
SELECT
    event_id, trace_id, span_id, parent_span_id, model, embedding, outcome, started_s,
    started_s + duration_ms / 1000 AS ended_s,
    usage.input_tokens IS NOT NULL OR usage.output_tokens IS NOT NULL AS has_usage
FROM stored_call
WHERE span_id IS NOT NULL;

-- Of a call's span and its child, the one that is not to count. The child is nearer the wire, and may be one attempt.
CREATE TABLE wrapper_spans AS
WITH nested AS (
    SELECT
        parent.event_id AS parent_id, child.event_id AS child_id, child.outcome AS child_outcome,
        child.has_usage OR NOT parent.has_usage AS child_knows_as_much
    FROM call_spans AS child
    JOIN call_spans AS parent
        ON parent.trace_id = child.trace_id AND parent.span_id = child.parent_span_id
        AND parent.embedding = child.embedding
    WHERE child.started_s <= parent.ended_s AND child.span_id <> parent.span_id
)
SELECT parent_id AS event_id FROM nested WHERE child_knows_as_much
UNION ALL
SELECT child_id AS event_id FROM nested WHERE NOT child_knows_as_much AND child_outcome = 'ok';

-- Every record of a call that may have another: spans, and what we recorded ourselves, which outranks them.
CREATE VIEW call_records AS
SELECT
    event_id, trace_id, span_id, model, embedding, outcome, started_s,
    started_s + duration_ms / 1000 AS ended_s,
    usage.input_tokens AS input_tokens,
    usage.output_tokens AS output_tokens,
    coalesce(instrumentor, '') AS recorder,
    -- Some servers reuse short ids.
    CASE
        WHEN length(response_id) >= 16 THEN response_id
        ELSE coalesce(trace_id || coalesce(response_id, span_id), event_id)
    END AS response
FROM stored_call AS c ANTI JOIN wrapper_spans AS w ON w.event_id = c.event_id
WHERE span_id IS NOT NULL OR model IN (SELECT model FROM call_spans);

-- Counting them first spares most calls a sort.
CREATE TABLE repeated_responses AS
SELECT response FROM call_records GROUP BY response HAVING count(*) > 1;

-- Of the records of one response, all but the best. Among spans, the one with most output is the last.
CREATE TABLE same_response AS
SELECT event_id, span_id
FROM (
    SELECT event_id, span_id, row_number() OVER (
        PARTITION BY response
        ORDER BY CASE WHEN span_id IS NULL THEN 0 ELSE 1 END, coalesce(output_tokens, -1) DESC, started_s, event_id
    ) AS place
    FROM call_records
    WHERE response IN (SELECT response FROM repeated_responses)
) AS ranked
WHERE place > 1;

-- The models whose calls more than one instrumentor, ourselves included, tells of.
CREATE TABLE shared_models AS
SELECT model
FROM (SELECT DISTINCT coalesce(model, '') AS model, coalesce(instrumentor, '') AS recorder FROM stored_call) AS seen
GROUP BY model
HAVING count(*) > 1;

-- Some instrumentors keep a trace apart. Two that give the same counts, one within the other's time, saw one call.
CREATE TABLE same_time AS
WITH alike AS (
    SELECT
        event_id, span_id, started_s, ended_s, recorder,
        concat_ws(' ', model, outcome, input_tokens, output_tokens, CASE WHEN embedding THEN trace_id END) AS signature
    FROM call_records
    WHERE coalesce(model, '') IN (SELECT model FROM shared_models)
        AND (input_tokens IS NOT NULL OR outcome = 'error')
        AND event_id NOT IN (SELECT event_id FROM same_response)
),
followed AS (
    SELECT *, max(ended_s) OVER (
        PARTITION BY signature ORDER BY started_s, event_id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
    ) AS busy_until_s
    FROM alike
),
bursts AS (
    SELECT *, sum(CASE WHEN started_s <= busy_until_s THEN 0 ELSE 1 END) OVER (
        PARTITION BY signature ORDER BY started_s, event_id ROWS UNBOUNDED PRECEDING
    ) AS burst
    FROM followed
),
-- Among alike calls that overlap, keep the spans of one recorder: ourselves, or else the outermost.
chosen AS (
    SELECT *, recorder = first_value(recorder) OVER (
        PARTITION BY signature, burst ORDER BY CASE WHEN span_id IS NULL THEN 0 ELSE 1 END, started_s, event_id
    ) AS is_kept
    FROM bursts
),
compared AS (
    SELECT
        event_id, is_kept, ended_s,
        max(CASE WHEN is_kept THEN ended_s END) OVER (
            PARTITION BY signature, burst ORDER BY started_s, event_id ROWS UNBOUNDED PRECEDING
        ) AS around_until_s,
        min(CASE WHEN is_kept THEN ended_s END) OVER (
            PARTITION BY signature, burst ORDER BY started_s DESC, event_id DESC ROWS UNBOUNDED PRECEDING
        ) AS within_until_s
    FROM chosen
)
-- Some clocks count whole milliseconds.
SELECT event_id FROM compared
WHERE NOT is_kept AND (ended_s <= around_until_s + 0.001 OR within_until_s <= ended_s + 0.001);

-- Logfire tells of a stream twice: in a span that ends at the headers, and later in a log that has the usage. Nothing
-- links the two, so each log stands for the nearest earlier span that has none yet, as brackets are matched.
CREATE TABLE stream_openers AS
WITH told AS (
    SELECT event_id, started_s, concat_ws(' ', instrumentor, turn_name) AS sender, duration_ms = 0 AS is_log
    FROM stored_call
    WHERE instrumentor LIKE 'logfire.%'
        AND (duration_ms = 0 OR (outcome = 'ok' AND usage.input_tokens IS NULL AND response_id IS NULL))
),
counted AS (
    SELECT *, sum(CASE WHEN is_log THEN 1 ELSE -1 END) OVER (
        PARTITION BY sender ORDER BY started_s DESC, event_id ROWS UNBOUNDED PRECEDING
    ) AS spare_logs
    FROM told
),
matched AS (
    SELECT *, min(spare_logs) OVER (
        PARTITION BY sender ORDER BY started_s DESC, event_id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
    ) AS fewest
    FROM counted
)
SELECT event_id FROM matched WHERE NOT is_log AND (spare_logs >= 0 OR spare_logs >= fewest);

-- Spans that tell of a call which another event tells of too. Each step works on what the last left.
CREATE TABLE duplicate_call_spans AS
SELECT event_id FROM wrapper_spans
UNION
SELECT event_id FROM same_response WHERE span_id IS NOT NULL
UNION
SELECT event_id FROM same_time
UNION
SELECT event_id FROM stream_openers;

-- The tool runs and turns of traces whose work is counted elsewhere.
CREATE VIEW duplicate_trace_spans AS
WITH counted_traces AS (
    SELECT DISTINCT trace_id FROM call_spans
    WHERE trace_id IS NOT NULL AND event_id NOT IN (SELECT event_id FROM duplicate_call_spans)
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
    AND trace_id IN (SELECT trace_id FROM call_spans UNION ALL SELECT trace_id FROM recorded_runs);

-- Spans that tell of a call, a tool run or a turn which another event tells of too.
CREATE TABLE span_duplicates AS
SELECT event_id FROM duplicate_call_spans
UNION ALL
SELECT event_id FROM duplicate_trace_spans
UNION ALL
-- A framework, an MCP client and its server may each have a span for one run. The outermost has the caller's time.
SELECT child.event_id
FROM stored_tool_run AS child
JOIN stored_tool_run AS parent
    ON parent.trace_id = child.trace_id AND parent.span_id = child.parent_span_id AND parent.tool = child.tool
WHERE child.span_id <> parent.span_id;
