-- One row for each turn of a recipient: how many deliveries it had, and how many of them it read.
SELECT
    team, run_id, recipient, batch,
    count(*) AS offered,
    count(CASE WHEN was_read THEN 1 END) AS was_read,
    count(CASE WHEN state = 'dropped' THEN 1 END) AS dropped
FROM deliveries
WHERE batch IS NOT NULL
GROUP BY team, run_id, recipient, batch
