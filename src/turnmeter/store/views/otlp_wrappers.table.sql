-- Of a call's span and its child, the one that is not to count. The child is nearer the wire, and may be one attempt.
IF ANY FROM otlp_calls WHERE parent_span_id IN (SELECT span_id FROM otlp_calls) THEN
WITH nested AS (
    SELECT
        parent.event_id AS parent_id, child.event_id AS child_id, child.outcome AS child_outcome,
        child.has_usage OR NOT parent.has_usage AS child_knows_as_much
    FROM otlp_calls AS child
    JOIN otlp_calls AS parent
        ON parent.trace_id = child.trace_id AND parent.span_id = child.parent_span_id
        AND parent.embedding = child.embedding
    WHERE child.started_s <= parent.ended_s AND child.span_id <> parent.span_id
)
SELECT parent_id AS event_id FROM nested WHERE child_knows_as_much
UNION ALL
SELECT child_id AS event_id FROM nested WHERE NOT child_knows_as_much AND child_outcome = 'ok'
OTHERWISE SELECT '' AS event_id WHERE false
