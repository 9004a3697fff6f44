-- The calls that came in as other libraries' spans.
SELECT
    event_id, trace_id, span_id, parent_span_id, model, embedding, outcome, started_s,
    started_s + duration_ms / 1000 AS ended_s,
    usage.input_tokens IS NOT NULL OR usage.output_tokens IS NOT NULL AS has_usage
FROM stored_call
WHERE span_id IS NOT NULL
