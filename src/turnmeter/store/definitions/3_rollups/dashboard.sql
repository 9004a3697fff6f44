-- The commonest values of each label, which the dashboard's filter offers.
CREATE TABLE label_values AS
WITH counted AS (
    SELECT slice, mix, key, labels[key] AS value, count(*) AS turns
    FROM (SELECT slice, mix, labels, unnest(map_keys(labels)) AS key FROM selected_turns) AS labelled
    GROUP BY ALL
)
SELECT * FROM counted
QUALIFY row_number() OVER (PARTITION BY slice, mix, key ORDER BY turns DESC, value) <= 100;

-- The slowest outermost turns, and the latest that did not end well, to which the pages on latency and stops lead.
CREATE TABLE troubled_turns AS
WITH judged AS (
    SELECT
        slice, mix, turn_id, turn_name, agent, started_s, started_at, calls, duration_ms, cost_usd, cost_missing,
        last_result, last_failed, inferred, ended, error_type, budget,
        last_failed OR error_type IS NOT NULL OR budget IS NOT NULL OR NOT (ended OR inferred) AS troubled
    FROM selected_turns
    WHERE parent_turn_id IS NULL
)
SELECT * FROM judged
QUALIFY row_number() OVER (PARTITION BY slice, mix ORDER BY duration_ms DESC, turn_id) <= 5
    OR (troubled AND row_number() OVER (PARTITION BY slice, mix, troubled ORDER BY started_s DESC, turn_id) <= 5);
