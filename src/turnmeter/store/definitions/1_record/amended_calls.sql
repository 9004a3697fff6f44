-- Every call, with what polling later told of it. A response that was only polled stands as a call, to be billed once.
CREATE VIEW amended_calls AS
SELECT c.* REPLACE (
    coalesce(a.model, c.model) AS model,
    coalesce(a.service_tier, c.service_tier) AS service_tier,
    CASE WHEN a.error_type IS NULL THEN c.outcome ELSE 'error' END AS outcome,
    coalesce(a.error_type, c.error_type) AS error_type,
    coalesce(a.stop_reason, c.stop_reason) AS stop_reason,
    CASE WHEN a.usage IS NULL THEN c.usage ELSE a.usage END AS usage,
    CASE WHEN a.usage IS NULL THEN c.usage_by_model ELSE a.usage_by_model END AS usage_by_model,
    coalesce(a.region, c.region) AS region,
    coalesce(a.reported_cost_usd, c.reported_cost_usd) AS reported_cost_usd,
    coalesce(a.unpriced_item, c.unpriced_item) AS unpriced_item,
    CASE WHEN len(a.tool_calls) > 0 THEN a.tool_calls ELSE c.tool_calls END AS tool_calls,
    CASE WHEN a.reply_chars > 0 THEN a.reply_chars ELSE c.reply_chars END AS reply_chars
)
FROM call_events AS c LEFT JOIN amendments AS a ON a.call_event_id = c.event_id
UNION ALL BY NAME
SELECT
    * EXCLUDE (call_event_id, call_s),
    CASE WHEN error_type IS NULL THEN 'ok' ELSE 'error' END AS outcome,
    false AS embedding, false AS inferred, [] AS outer_turn_ids, [] AS tool_results
FROM amendments
WHERE call_event_id IS NULL;
