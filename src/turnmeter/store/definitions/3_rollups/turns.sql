CREATE TABLE turn_groups AS
SELECT
    slice, group_key, turn_name, inferred, agent, model, floor(started_s / 86400) * 86400 AS day_s, mix,
    parent_turn_id IS NULL AS outermost, ended, error_type, budget, last_result,
    count(*) AS turns,
    sum(calls) AS calls,
    sum(repeats) AS repeats,
    sum(duration_ms) AS duration_ms,
    sum(model_ms) AS model_ms,
    sum(waiting_ms) AS waiting_ms
FROM selected_turns
GROUP BY ALL;

-- The sizes of turns, as histograms. See `analysis/percentiles.py`.
CREATE TABLE turn_samples AS
WITH samples AS (
    SELECT
        slice, group_key, turn_name, inferred, agent, model, mix, kind, parent_turn_id IS NULL AS outermost,
        calls > 0 AS has_calls,
        unnest(['calls', 'ms', 'tokens', 'context']) AS measure,
        unnest([
            CAST(calls AS DOUBLE), duration_ms,
            CASE WHEN NOT usage_missing THEN CAST(input_tokens AS DOUBLE) + output_tokens END, peak_context_tokens
        ]) AS value
    FROM selected_turns
),
large AS (SELECT slice FROM selected_turns GROUP BY slice HAVING count(*) > 10000)
SELECT
    slice, group_key, turn_name, inferred, agent, model, mix, kind, outermost, has_calls, measure,
    max(value) AS value, count(*) AS samples
FROM samples
WHERE value IS NOT NULL
GROUP BY
    slice, group_key, turn_name, inferred, agent, model, mix, kind, outermost, has_calls, measure,
    CASE WHEN slice IN (SELECT slice FROM large) THEN floor(ln(greatest(value, 0.001)) * 100) ELSE value END;

-- Outermost turns by size, for Prometheus. Tokens are rounded up to one digit, as all its bounds are.
CREATE TABLE turn_sizes AS
WITH sized AS (
    SELECT
        *,
        CASE WHEN NOT usage_missing THEN CAST(input_tokens AS DOUBLE) + output_tokens END AS tokens,
        CASE WHEN tokens <= 1e4 THEN 1e3 WHEN tokens <= 1e5 THEN 1e4 WHEN tokens <= 1e6 THEN 1e5 ELSE 1e7 END AS step
    FROM selected_turns
    WHERE parent_turn_id IS NULL
)
SELECT
    slice, floor(started_s / 86400) * 86400 AS day_s, turn_name, calls, ceil(tokens / step) * step AS tokens_up_to,
    count(*) AS turns, sum(tokens) AS tokens
FROM sized
GROUP BY ALL;

-- One turn stands for all that a chart of calls against tokens would draw on top of it.
CREATE TABLE turn_points AS
SELECT
    slice, mix, x, y, count(*) AS turns, max(turn_id) AS turn_id, arg_max(calls, turn_id) AS calls,
    arg_max(input_tokens + output_tokens, turn_id) AS tokens, arg_max(usage_missing, turn_id) AS usage_missing
FROM selected_turns
WHERE x + y IS NOT NULL
GROUP BY ALL;

-- The turns that a report may name: the costliest, the latest, the largest, and all that looped, failed or were long.
CREATE TABLE notable_turns AS
SELECT
    slice, mix, turn_id, turn_name, parent_turn_id, agent, inferred, kind, started_at, latest_s, calls, repeats,
    input_tokens, output_tokens, peak_context_tokens, cost_usd, usage_missing, cost_missing, duration_ms, x, y,
    ended, error_type, budget, last_result, last_failed, loop_tool, loop_times, holds_loop, breached_calls
FROM selected_turns
WINDOW mixed AS (PARTITION BY slice, mix, parent_turn_id IS NULL)
QUALIFY calls >= 20 OR last_failed OR error_type IS NOT NULL OR loop_times IS NOT NULL
    OR row_number() OVER (mixed ORDER BY round(cost_usd, 9) DESC, turn_id) <= 5
    OR row_number() OVER (mixed ORDER BY started_s DESC, turn_id) <= 8
    OR latest_s = max(latest_s) OVER mixed
    OR row_number() OVER (PARTITION BY slice, kind ORDER BY peak_context_tokens DESC, turn_id)
        <= least(greatest(count(peak_context_tokens) OVER (PARTITION BY slice, kind) / 20, 50), 300);
