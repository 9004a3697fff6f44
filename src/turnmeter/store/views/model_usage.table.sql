-- Each model's part of the calls that billed several.
SELECT event_id, started_s, host, coalesce(part.model, model) AS model, service_tier, part AS usage
FROM (
    SELECT event_id, started_s, host, model, service_tier, unnest(usage_by_model) AS part
    FROM stored_call
    WHERE $in_period
) AS parts
