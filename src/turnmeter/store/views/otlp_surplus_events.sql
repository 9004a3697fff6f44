-- Spans that tell of a call, a tool run or a turn which another event tells of too.
IF ANY FROM (SELECT span_id FROM stored_call UNION ALL SELECT span_id FROM stored_tool_run) AS spans
WHERE span_id IS NOT NULL THEN
SELECT event_id FROM otlp_surplus_calls
UNION ALL
SELECT event_id FROM otlp_surplus_traces
UNION ALL
-- A framework, an MCP client and its server may each have a span for one run. The outermost has the caller's time.
SELECT child.event_id
FROM stored_tool_run AS child
JOIN stored_tool_run AS parent
    ON parent.trace_id = child.trace_id AND parent.span_id = child.parent_span_id AND parent.tool = child.tool
WHERE child.span_id <> parent.span_id
OTHERWISE SELECT '' AS event_id WHERE false
