-- Spans that tell of a call which another event tells of too. Each step works on what the last left.
WITH nested AS (
    SELECT
        parent.event_id AS parent_id, child.event_id AS child_id, child.outcome AS child_outcome,
        child.has_usage OR NOT parent.has_usage AS child_knows_as_much
    FROM otlp_calls AS child
    JOIN otlp_calls AS parent
        ON parent.trace_id = child.trace_id AND parent.span_id = child.parent_span_id
        AND parent.embedding = child.embedding
    WHERE child.started_s <= parent.ended_s AND child.span_id <> parent.span_id
),
-- Of a span and its child, the child is nearer the wire: there may be one for each attempt.
wrappers AS (
    SELECT parent_id AS event_id FROM nested WHERE child_knows_as_much
    UNION ALL
    SELECT child_id AS event_id FROM nested WHERE NOT child_knows_as_much AND child_outcome = 'ok'
),
witnesses AS (
    SELECT
        event_id, trace_id, span_id, instrumentor, response_id, model, embedding, outcome, started_s, ended_s,
        input_tokens, output_tokens
    FROM otlp_calls
    WHERE event_id NOT IN (SELECT event_id FROM wrappers)
    UNION ALL
    -- What we recorded ourselves, if the same program also sends spans. It outranks them.
    SELECT
        event_id, trace_id, span_id, instrumentor, response_id, model, embedding, outcome, started_s,
        started_s + duration_ms / 1000, usage.input_tokens, usage.output_tokens
    FROM stored_call
    WHERE span_id IS NULL AND model IN (SELECT model FROM otlp_calls)
),
-- Of the snapshots of one response, the one with most output is the last. Some servers reuse short ids.
snapshots AS (
    SELECT *, row_number() OVER (
        PARTITION BY CASE
            WHEN length(response_id) >= 16 THEN response_id
            ELSE coalesce(trace_id || coalesce(response_id, span_id), event_id)
        END
        ORDER BY CASE WHEN span_id IS NULL THEN 0 ELSE 1 END, coalesce(output_tokens, -1) DESC, started_s, event_id
    ) AS place
    FROM witnesses
),
-- Some instrumentors keep a trace apart. Two that give the same counts, one within the other's time, saw one call.
alike AS (
    SELECT
        event_id, span_id, started_s, ended_s,
        coalesce(instrumentor, '') AS witness,
        concat_ws(' ', model, outcome, input_tokens, output_tokens, CASE WHEN embedding THEN trace_id END) AS likeness
    FROM snapshots
    WHERE place = 1 AND (input_tokens IS NOT NULL OR outcome = 'error')
),
followed AS (
    SELECT *, max(ended_s) OVER (
        PARTITION BY likeness ORDER BY started_s, event_id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
    ) AS busy_until_s
    FROM alike
),
bursts AS (
    SELECT *, sum(CASE WHEN started_s <= busy_until_s THEN 0 ELSE 1 END) OVER (
        PARTITION BY likeness ORDER BY started_s, event_id ROWS UNBOUNDED PRECEDING
    ) AS burst
    FROM followed
),
-- Among alike calls that overlap, one witness is believed: ourselves, or else the outermost.
believed AS (
    SELECT *, witness = first_value(witness) OVER (
        PARTITION BY likeness, burst ORDER BY CASE WHEN span_id IS NULL THEN 0 ELSE 1 END, started_s, event_id
    ) AS is_believed
    FROM bursts
),
compared AS (
    SELECT
        event_id, is_believed, ended_s,
        max(CASE WHEN is_believed THEN ended_s END) OVER (
            PARTITION BY likeness, burst ORDER BY started_s, event_id ROWS UNBOUNDED PRECEDING
        ) AS around_until_s,
        min(CASE WHEN is_believed THEN ended_s END) OVER (
            PARTITION BY likeness, burst ORDER BY started_s DESC, event_id DESC ROWS UNBOUNDED PRECEDING
        ) AS within_until_s
    FROM believed
)
SELECT event_id FROM wrappers
UNION
SELECT event_id FROM snapshots WHERE place > 1 AND span_id IS NOT NULL
UNION
-- Some clocks count whole milliseconds.
SELECT event_id FROM compared
WHERE NOT is_believed AND (ended_s <= around_until_s + 0.001 OR within_until_s <= ended_s + 0.001)
