-- The proxy's records of round trips that the hooks saw too.
CREATE TABLE hop_copies AS
SELECT proxy_event_id AS event_id FROM stored_round_trip WHERE proxy_event_id IS NOT NULL;

-- The server's lines that carry no id, and may be of calls that we made.
CREATE TABLE hop_bare_lines AS
SELECT event_id, tool, started_s, request_ms
FROM stored_served
WHERE trip_id IS NULL AND traffic <> 'third_party' AND request_ms IS NOT NULL;

-- The round trips that no line names by id, and whose tool has lines with none.
CREATE TABLE hop_bare_trips AS
SELECT event_id, tool, started_s, client_ms, row_number() OVER (PARTITION BY tool ORDER BY started_s, event_id) AS n
FROM stored_round_trip
WHERE client_ms IS NOT NULL
    AND event_id NOT IN (SELECT event_id FROM hop_copies)
    AND tool IN (SELECT tool FROM hop_bare_lines)
    AND coalesce(trip_id, '') NOT IN (SELECT trip_id FROM stored_served WHERE trip_id IS NOT NULL);

-- How far the wall clock of each tool's server is ahead of its caller's, where the calls leave no doubt.
-- Up to eight trips vote, each for every skew that would put some line inside its wait, give or take 10 ms.
-- The skew with most votes wins if it has half of them, and is either zero or the only one. A time zone is the limit.
CREATE TABLE hop_skews AS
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
HAVING count(*) = 1 OR bool_or(from_s <= 0 AND to_s >= 0);

-- A trip and a line with no id are one call if, on one clock, the line began during that trip and no other,
-- and no other line began during it. While one trip alone is open, the sum of the open trips' numbers is its number.
CREATE TABLE hop_matches AS
WITH trips AS (
    SELECT tool, n, started_s - 0.01 AS opens_s, started_s + client_ms / 1000 AS closes_s FROM hop_bare_trips
),
moments AS (
    SELECT tool, opens_s AS at_s, 1 AS step, n, CAST(NULL AS VARCHAR) AS line_id FROM trips
    UNION ALL
    SELECT tool, closes_s AS at_s, -1 AS step, n, CAST(NULL AS VARCHAR) AS line_id FROM trips
    UNION ALL
    SELECT lines.tool AS tool, started_s - skew_s AS at_s, 0 AS step, 0 AS n, event_id AS line_id
    FROM hop_bare_lines AS lines JOIN hop_skews ON hop_skews.tool = lines.tool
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
FROM pairs JOIN hop_bare_trips AS bare ON bare.tool = pairs.tool AND bare.n = pairs.trip_n;

-- The server's line for each round trip. If servers in a chain each logged an id, the outermost took longest.
CREATE TABLE hop_links AS
SELECT
    trips.event_id AS trip_event_id,
    arg_max(lines.event_id, coalesce(lines.request_ms, 0)) AS line_event_id,
    'id' AS joined
FROM stored_round_trip AS trips JOIN stored_served AS lines ON lines.trip_id = trips.trip_id
GROUP BY trips.event_id
UNION ALL
SELECT trip_event_id, line_event_id, 'match' AS joined FROM hop_matches;

-- One row for each call of an MCP tool, from both its ends or from the one that was recorded.
-- The hop is the caller's wait less the server's whole request, never less the handler. A line that was joined also
-- stands alone, with its `caller_id`, for a filter that leaves the caller out.
CREATE TABLE all_hops AS
WITH calls_made AS (
    SELECT
        trips.event_id AS event_id, CAST(NULL AS VARCHAR) AS caller_id,
        trips.started_at AS started_at, trips.started_s AS started_s, trips.run_id AS run_id,
        trips.turn_id AS turn_id, trips.root_turn_id AS root_turn_id, trips.outer_turn_ids AS outer_turn_ids,
        trips.turn_name AS turn_name, trips.inferred AS inferred, trips.session_id AS session_id,
        trips.agent AS agent, trips.labels AS labels,
        trips.tool AS tool, server, provider,
        coalesce(lines.traffic, 'own') AS traffic,
        client_ms,
        coalesce(lines.request_ms, trips.request_ms) AS request_ms,
        coalesce(lines.handler_ms, trips.handler_ms) AS handler_ms,
        coalesce(links.joined, CASE WHEN coalesce(trips.request_ms, trips.handler_ms) IS NOT NULL THEN 'reply' END)
            AS joined,
        first_call, listing_ms, probe,
        -- A wait that was cut short, or that held other work, says nothing of the hop.
        NOT overlapped AND coalesce(trips.error_type, 'tool_error') = 'tool_error' AS clean_wait,
        coalesce(trips.argument_chars, lines.argument_chars) AS argument_chars,
        coalesce(trips.result_chars, lines.result_chars) AS result_chars,
        coalesce(trips.error_type, lines.error_type) AS error_type
    FROM stored_round_trip AS trips
    LEFT JOIN hop_links AS links ON links.trip_event_id = trips.event_id
    LEFT JOIN stored_served AS lines ON lines.event_id = links.line_event_id
    WHERE trips.event_id NOT IN (SELECT event_id FROM hop_copies)
),
both_ends AS (
    SELECT * FROM calls_made
    UNION ALL
    SELECT
        event_id, trip_event_id, started_at, started_s, run_id, turn_id, root_turn_id, outer_turn_ids,
        turn_name, inferred, session_id, agent, labels,
        tool, NULL AS server, NULL AS provider, traffic,
        NULL AS client_ms, request_ms, handler_ms, NULL AS joined, false AS first_call, NULL AS listing_ms,
        false AS probe, false AS clean_wait, argument_chars, result_chars, error_type
    FROM stored_served LEFT JOIN (SELECT line_event_id, trip_event_id FROM hop_links) AS links
        ON line_event_id = event_id
)
SELECT
    *,
    CASE WHEN request_ms >= handler_ms THEN round(request_ms - handler_ms, 2) END AS framework_ms,
    CASE WHEN clean_wait AND client_ms >= request_ms THEN round(client_ms - request_ms, 2) END AS hop_ms
FROM both_ends;
