-- The models whose calls more than one instrumentor, ourselves included, tells of.
SELECT model
FROM (SELECT DISTINCT coalesce(model, '') AS model, coalesce(instrumentor, '') AS witness FROM stored_call) AS seen
GROUP BY model
HAVING count(*) > 1
