-- Deliveries summed by run and edge.
SELECT
    team, run_id, sender, recipient,
    count(*) AS deliveries,
    sum(chars) AS chars,
    count(CASE WHEN state = 'shown' THEN 1 END) AS shown,
    count(CASE WHEN state = 'partial' THEN 1 END) AS partial,
    count(CASE WHEN state = 'dropped' THEN 1 END) AS dropped,
    count(CASE WHEN state = 'pending' THEN 1 END) AS pending,
    count(CASE WHEN state = 'unknown' THEN 1 END) AS unknown,
    count(CASE WHEN kind = 'request' THEN 1 END) AS requests,
    count(CASE WHEN was_read AND kind <> 'request' THEN 1 END) AS read_notices,
    sum(CASE WHEN was_read THEN chars END) AS read_chars
FROM deliveries
GROUP BY team, run_id, sender, recipient
