-- The calls that a proxy or the hooks saw, and those that came from an agent's own log.
CREATE VIEW timed_calls AS
SELECT
    event_id, source = 'logs' AS is_logged, model, started_s, started_s + coalesce(duration_ms, 0) / 1000 AS ended_s,
    usage.input_tokens AS input_tokens, usage.output_tokens AS output_tokens, floor(started_s / 3600) AS hour,
    -- Some logs have no ids, and some servers reuse short ones.
    CASE WHEN length(response_id) >= 16 AND response_id NOT LIKE 'log-%' THEN response_id END AS response
FROM stored_call
WHERE source IN ('logs', 'proxy', 'hooks');

-- Where the log does not name the response, the same counts at the same time must do, or else the same model.
CREATE TABLE calls_seen_live AS
WITH live AS (SELECT * FROM timed_calls WHERE NOT is_logged),
unnamed AS (
    SELECT
        event_id, started_s, ended_s, unnest([hour - 1, hour, hour + 1]) AS near_hour,
        CASE WHEN input_tokens IS NULL THEN model ELSE concat_ws(' ', input_tokens, output_tokens) END AS signature
    FROM timed_calls
    WHERE is_logged AND response IS NULL
),
signed AS (SELECT started_s, hour, unnest([model, concat_ws(' ', input_tokens, output_tokens)]) AS signature FROM live)
SELECT event_id FROM timed_calls WHERE is_logged AND response IN (SELECT response FROM live)
UNION
SELECT unnamed.event_id AS event_id
FROM unnamed JOIN signed ON signed.signature = unnamed.signature AND signed.hour = unnamed.near_hour
WHERE signed.started_s BETWEEN unnamed.started_s - 2 AND unnamed.ended_s + 2;

-- What a log tells of that was also recorded live, with the catalog and the final counts that the log lacks.
CREATE TABLE log_duplicates AS
SELECT event_id FROM calls_seen_live
UNION ALL
-- A logged run's id is that of the call which asked for it, and a number.
SELECT event_id FROM stored_tool_run WHERE substr(event_id, 1, 16) IN (SELECT event_id FROM calls_seen_live);
