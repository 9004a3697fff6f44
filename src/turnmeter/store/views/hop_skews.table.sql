-- How far the wall clock of each tool's server is ahead of its caller's, where the calls leave no doubt.
-- Up to eight trips vote, each for every skew that would put some line inside its wait, give or take 10 ms.
-- The skew with most votes wins if it has half of them, and is either zero or the only one. A time zone is the limit.
WITH logged AS (
    SELECT tool, min(started_s) - 54000 AS earliest_s, max(started_s) + 54000 AS latest_s
    FROM hop_bare_lines
    GROUP BY tool
),
spans AS (
    SELECT trips.tool AS tool, min(n) AS first_n, max(n) AS last_n
    FROM hop_bare_trips AS trips JOIN logged ON logged.tool = trips.tool
    WHERE started_s BETWEEN earliest_s AND latest_s
    GROUP BY trips.tool
),
voters AS (
    SELECT trips.tool AS tool, n, started_s, client_ms, least(last_n - first_n + 1, 8) AS voters
    FROM hop_bare_trips AS trips JOIN spans ON spans.tool = trips.tool
    WHERE n BETWEEN first_n AND last_n
        AND (n = first_n OR floor((n - first_n) * 7 / greatest(last_n - first_n, 1))
            > floor((n - first_n - 1) * 7 / greatest(last_n - first_n, 1)))
),
fits AS (
    SELECT
        voters.tool AS tool, n, voters,
        lines.started_s - voters.started_s - (client_ms - request_ms) / 1000 - 0.01 AS low_s,
        lines.started_s - voters.started_s + 0.01 AS high_s
    FROM voters JOIN hop_bare_lines AS lines ON lines.tool = voters.tool
    WHERE request_ms <= client_ms AND abs(lines.started_s - voters.started_s) < 54000
),
-- Trimmed, so that no trip votes twice for one skew.
ballots AS (
    SELECT tool, voters, high_s, greatest(low_s, coalesce(max(high_s) OVER (
        PARTITION BY tool, n ORDER BY low_s, high_s ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
    ), low_s)) AS from_s
    FROM fits
),
edges AS (
    SELECT tool, voters, skew_s, sum(step) AS change
    FROM (
        SELECT tool, voters, from_s AS skew_s, 1 AS step FROM ballots WHERE from_s < high_s
        UNION ALL
        SELECT tool, voters, high_s AS skew_s, -1 AS step FROM ballots WHERE from_s < high_s
    ) AS steps
    GROUP BY tool, voters, skew_s
    HAVING sum(step) <> 0
),
tallies AS (
    SELECT
        tool, voters, skew_s AS from_s,
        lead(skew_s) OVER (PARTITION BY tool ORDER BY skew_s) AS to_s,
        sum(change) OVER (PARTITION BY tool ORDER BY skew_s ROWS UNBOUNDED PRECEDING) AS votes
    FROM edges
),
ranked AS (
    SELECT *, max(votes) OVER (PARTITION BY tool) AS most_votes FROM tallies WHERE votes * 2 >= voters
)
SELECT tool, CASE WHEN bool_or(from_s <= 0 AND to_s >= 0) THEN 0 ELSE min((from_s + to_s) / 2) END AS skew_s
FROM ranked
WHERE votes = most_votes
GROUP BY tool
HAVING count(*) = 1 OR bool_or(from_s <= 0 AND to_s >= 0)
