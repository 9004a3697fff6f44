-- A trip and a line with no id are one call if, on one clock, the line began during that trip and no other,
-- and no other line began during it. While one trip alone is open, the sum of the open trips' numbers is its number.
IF ANY FROM hop_bare_trips THEN
WITH period AS (
    SELECT min(started_s) - 0.01 AS from_s, max(started_s + client_ms / 1000) AS until_s FROM round_trip_events
),
trips AS (
    SELECT tool, n, started_s - 0.01 AS opens_s, started_s + client_ms / 1000 AS closes_s
    FROM hop_bare_trips CROSS JOIN period
    WHERE opens_s <= until_s AND closes_s >= from_s
),
moments AS (
    SELECT tool, opens_s AS at_s, 1 AS step, n, CAST(NULL AS VARCHAR) AS line_id FROM trips
    UNION ALL
    SELECT tool, closes_s AS at_s, -1 AS step, n, CAST(NULL AS VARCHAR) AS line_id FROM trips
    UNION ALL
    SELECT lines.tool AS tool, started_s - skew_s AS at_s, 0 AS step, 0 AS n, event_id AS line_id
    FROM hop_bare_lines AS lines JOIN hop_skews ON hop_skews.tool = lines.tool CROSS JOIN period
    WHERE at_s BETWEEN from_s AND until_s
),
swept AS (
    SELECT
        tool, step, n, line_id,
        sum(step) OVER (PARTITION BY tool ORDER BY at_s, step DESC ROWS UNBOUNDED PRECEDING) AS open_trips,
        sum(step * n) OVER (PARTITION BY tool ORDER BY at_s, step DESC ROWS UNBOUNDED PRECEDING) AS open_n,
        sum(1 - abs(step)) OVER (PARTITION BY tool ORDER BY at_s, step DESC ROWS UNBOUNDED PRECEDING) AS lines_begun
    FROM moments
),
pairs AS (
    SELECT tool, CASE WHEN step = 0 THEN open_n ELSE n END AS trip_n, min(line_id) AS line_event_id
    FROM swept
    WHERE step <> 0 OR open_trips = 1
    GROUP BY tool, CASE WHEN step = 0 THEN open_n ELSE n END
    HAVING sum(-step * lines_begun) = 1 AND count(line_id) = 1
)
SELECT event_id AS trip_event_id, line_event_id
FROM pairs JOIN hop_bare_trips AS bare ON bare.tool = pairs.tool AND bare.n = pairs.trip_n
WHERE event_id IN (SELECT event_id FROM round_trip_events)
OTHERWISE SELECT '' AS trip_event_id, '' AS line_event_id WHERE false
