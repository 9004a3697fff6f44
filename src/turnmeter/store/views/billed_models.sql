-- What needs a rate.
SELECT
    coalesce(host, '') AS host,
    coalesce(model, '') AS model,
    coalesce(service_tier, '') AS service_tier,
    min(earliest_s) AS earliest_s,
    max(latest_s) AS latest_s,
    coalesce(max(input_tokens), 0) AS most_input_tokens
FROM (
    SELECT
        host, model, service_tier,
        min(started_s) AS earliest_s, max(started_s) AS latest_s, max(usage.input_tokens) AS input_tokens
    FROM amended_calls
    WHERE $in_period
    GROUP BY host, model, service_tier
    UNION ALL
    SELECT host, model, service_tier, started_s, started_s, usage.input_tokens FROM model_usage
) AS billed
GROUP BY 1, 2, 3
