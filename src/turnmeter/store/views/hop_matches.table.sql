-- A trip and a line with no id are one call if, on one clock, the line began during that trip and no other,
-- and no other line did. While one trip alone is open, the sum of the open trips' numbers is its number.
WITH moments AS (
    SELECT tool, started_s - 0.01 AS at_s, 1 AS step, n, CAST(NULL AS VARCHAR) AS line_id, 0 AS request_ms
    FROM hop_bare_trips
    UNION ALL
    SELECT tool, started_s + client_ms / 1000 AS at_s, -1 AS step, n, CAST(NULL AS VARCHAR) AS line_id, 0 AS request_ms
    FROM hop_bare_trips
    UNION ALL
    SELECT lines.tool AS tool, started_s - skew_s AS at_s, 0 AS step, 0 AS n, event_id AS line_id, request_ms
    FROM hop_bare_lines AS lines JOIN hop_skews ON hop_skews.tool = lines.tool
),
swept AS (
    SELECT
        tool, line_id, request_ms,
        sum(step) OVER (PARTITION BY tool ORDER BY at_s, step DESC ROWS UNBOUNDED PRECEDING) AS open_trips,
        sum(step * n) OVER (PARTITION BY tool ORDER BY at_s, step DESC ROWS UNBOUNDED PRECEDING) AS open_n
    FROM moments
)
SELECT trips.event_id AS trip_event_id, min(line_id) AS line_event_id
FROM swept JOIN hop_bare_trips AS trips ON trips.tool = swept.tool AND trips.n = swept.open_n
WHERE line_id IS NOT NULL AND open_trips = 1
GROUP BY trips.event_id
HAVING count(*) = 1
