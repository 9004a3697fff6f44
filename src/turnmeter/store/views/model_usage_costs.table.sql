-- The cost of each call that billed several models.
SELECT
    event_id,
    sum($cost) AS cost_usd,
    min(rates.basis) AS basis,
    min(CASE WHEN rates.basis IS NULL THEN coalesce(billed.model, '') END) AS unpriced_model
FROM model_usage AS billed $join_rates
GROUP BY event_id
