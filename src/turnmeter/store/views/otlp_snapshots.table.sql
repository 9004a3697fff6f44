-- Of the accounts of one response, all but the best. Among spans, the one with most output is the last.
SELECT event_id, span_id
FROM (
    SELECT event_id, span_id, row_number() OVER (
        PARTITION BY response
        ORDER BY CASE WHEN span_id IS NULL THEN 0 ELSE 1 END, coalesce(output_tokens, -1) DESC, started_s, event_id
    ) AS place
    FROM otlp_witnesses
    WHERE response IN (SELECT response FROM otlp_repeated_responses)
) AS ranked
WHERE place > 1
