-- Every account of a call that may have another: spans, and what we recorded ourselves, which outranks them.
SELECT
    event_id, trace_id, span_id, model, embedding, outcome, started_s,
    started_s + duration_ms / 1000 AS ended_s,
    usage.input_tokens AS input_tokens,
    usage.output_tokens AS output_tokens,
    coalesce(instrumentor, '') AS witness,
    -- Some servers reuse short ids.
    CASE
        WHEN length(response_id) >= 16 THEN response_id
        ELSE coalesce(trace_id || coalesce(response_id, span_id), event_id)
    END AS response
FROM stored_call AS c ANTI JOIN otlp_wrappers AS w ON w.event_id = c.event_id
WHERE span_id IS NOT NULL OR model IN (SELECT model FROM otlp_calls)
