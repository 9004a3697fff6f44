-- Spans that tell of a call which another event tells of too. Each step works on what the last left.
SELECT event_id FROM otlp_wrappers
UNION
SELECT event_id FROM otlp_snapshots WHERE span_id IS NOT NULL
UNION
SELECT event_id FROM otlp_echoes
UNION
SELECT event_id FROM otlp_stream_openers
