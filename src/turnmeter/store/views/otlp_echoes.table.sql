-- Some instrumentors keep a trace apart. Two that give the same counts, one within the other's time, saw one call.
IF ANY FROM otlp_shared_models THEN
WITH alike AS (
    SELECT
        event_id, span_id, started_s, ended_s, witness,
        concat_ws(' ', model, outcome, input_tokens, output_tokens, CASE WHEN embedding THEN trace_id END) AS likeness
    FROM otlp_witnesses
    WHERE coalesce(model, '') IN (SELECT model FROM otlp_shared_models)
        AND (input_tokens IS NOT NULL OR outcome = 'error')
        AND event_id NOT IN (SELECT event_id FROM otlp_snapshots)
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
-- Some clocks count whole milliseconds.
SELECT event_id FROM compared
WHERE NOT is_believed AND (ended_s <= around_until_s + 0.001 OR within_until_s <= ended_s + 0.001)
OTHERWISE SELECT '' AS event_id WHERE false
