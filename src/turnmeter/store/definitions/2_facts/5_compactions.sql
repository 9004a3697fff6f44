-- The calls that open a context run after a cut, or straight after three calls of a much larger one. Where no
-- conversation links the two, order must do. It looks back four calls and six hours at most, as `loading.py` knows.
CREATE TABLE context_pairs AS
WITH ordered AS (
    SELECT
        event_id, context_id, started_s, context_size, source,
        lag(context_id) OVER alike AS id_1,
        lag(context_id, 2) OVER alike AS id_2,
        lag(context_id, 3) OVER alike AS id_3,
        -- A summariser with a prompt of its own may stand between the two.
        id_1 <> id_2 AS skips,
        CASE WHEN skips THEN id_2 ELSE id_1 END AS alike_id,
        id_2 = id_3 AND (NOT skips OR id_3 = lag(context_id, 4) OVER alike) AS unbroken,
        CASE WHEN skips THEN lag(context_size, 2) OVER alike ELSE lag(context_size) OVER alike END AS alike_context,
        CASE WHEN skips THEN lag(started_s, 4) OVER alike ELSE lag(started_s, 3) OVER alike END AS alike_s,
        CASE WHEN started_s - lag(started_s) OVER own <= 21600 THEN lag(context_id) OVER own END AS previous_id
    FROM context_calls
    WHERE conversation_id IS NOT NULL
    WINDOW
        alike AS (PARTITION BY run_id, agent, model, catalog_chars ORDER BY started_s, event_id),
        own AS (PARTITION BY run_id, agent ORDER BY started_s, event_id)
)
SELECT
    ordered.event_id AS event_id, ordered.started_s AS started_s, context_id, previous_id,
    CASE WHEN cut.event_id IS NULL THEN alike_id ELSE cut.before_id END AS before_id
FROM ordered LEFT JOIN context_cuts AS cut ON cut.event_id = ordered.event_id
WHERE cut.event_id IS NOT NULL OR (
    -- An agent's own log says where it compacted.
    source IS DISTINCT FROM 'logs' AND unbroken AND alike_id <> context_id AND ordered.started_s - alike_s <= 21600
    AND alike_context - context_size >= greatest(0.3 * alike_context, 4096)
);

-- How each context run that may have had a part in a compaction began and ended.
CREATE TABLE context_runs AS
SELECT
    context_id,
    min(agent) AS agent,
    min(source) AS first_source,
    arg_min(labels['session'], started_s) AS first_label,
    arg_max(labels['session'], started_s) AS last_label,
    arg_max(model, started_s) AS model,
    count(*) AS calls,
    count(CASE WHEN wait_ms IS NOT NULL THEN 1 END) AS later_calls,
    count(CASE WHEN wait_ms IS NOT NULL AND read_tokens = 0 THEN 1 END) AS cold_calls,
    min(system_chars) AS system_chars,
    min(prefix_tokens) AS prefix_tokens,
    min(started_s) AS first_s,
    arg_min(turn_id, started_s) AS first_turn_id,
    arg_min(context_size, started_s) AS first_context,
    arg_min(read_tokens, started_s) AS first_read,
    arg_min(input_chars - catalog_chars, started_s) AS first_chars,
    arg_min(message_chars, started_s) AS opening_message_chars,
    arg_min(read_rate, started_s) AS first_read_rate,
    arg_min(write_rate, started_s) AS first_write_rate,
    max(started_s) AS last_s,
    max(started_s + coalesce(duration_ms, 0) / 1000) AS ended_s,
    arg_max(turn_id, started_s) AS last_turn_id,
    arg_max(context_size, started_s) AS last_context,
    arg_max(read_rate, started_s) AS last_read_rate,
    arg_max(write_rate, started_s) AS last_write_rate,
    arg_max(coalesce(cost_usd, -1), started_s) AS last_usd,
    arg_max(coalesce(output_tokens, 0), started_s) AS last_output,
    -- The last answer's size, if it may be a summary: a long one to a new request, or the provider's own compaction.
    arg_max(
        CASE
            WHEN compaction.input_tokens >= input_tokens THEN 0
            WHEN cause = 'first' AND reply_chars >= 200 AND len(tool_calls) = 0 THEN reply_chars
            ELSE 1e18
        END,
        started_s
    ) AS summary_chars,
    arg_max(CASE WHEN compaction IS NULL THEN 0 ELSE 1 END, started_s) AS ends_by_server
FROM context_calls
WHERE context_id IN (
    SELECT context_id FROM context_pairs
    UNION ALL SELECT before_id FROM context_pairs
    UNION ALL SELECT previous_id FROM context_pairs
)
GROUP BY context_id;

-- Each context run that took over from a larger one. Where no conversation links the two, order and sizes must do.
CREATE TABLE compactions AS
WITH paired AS (
    SELECT
        later.context_id AS context_id, pairs.event_id AS event_id, later.calls AS calls_after,
        later.first_context AS after_tokens, later.prefix_tokens AS prefix_tokens,
        later.first_read - coalesce(cut.summariser_read, 0) AS kept_tokens,
        later.first_read_rate AS after_read_rate,
        later.first_write_rate AS after_write_rate,
        earlier.context_id AS before_id,
        coalesce(cut.before_tokens, earlier.last_context) AS before_tokens,
        coalesce(earlier.last_read_rate, later.first_read_rate) AS before_read_rate,
        coalesce(earlier.last_write_rate, later.first_write_rate) AS before_write_rate,
        coalesce(earlier.cold_calls / nullif(earlier.later_calls, 0), 0) AS cold_share,
        later.first_source AS after_source,
        cut.cut_by AS cut_by, cut.summariser_usd AS inline_usd, cut.summary_tokens AS inline_tokens,
        earlier.ends_by_server = 1 OR coalesce(aside.ends_by_server = 1 AND aside.first_s > earlier.last_s, false)
            AS by_server,
        -- An agent's next task also follows a larger context. A restart stays in the turn, or opens with a briefing,
        -- as earlier messages or where the agent had been keeping its thread from turn to turn.
        earlier.last_turn_id = later.first_turn_id OR (
            later.agent IS NOT NULL AND later.first_context - later.prefix_tokens >= 2000
            AND (later.opening_message_chars > 0 OR earlier.first_turn_id <> earlier.last_turn_id)
        ) AS carries_on,
        earlier.calls >= 3
            AND later.system_chars BETWEEN 0.9 * earlier.system_chars AND earlier.system_chars + 40000 AS takes_over,
        CASE
            WHEN aside.calls = 1 AND aside.first_s > earlier.last_s AND aside.summary_chars <= later.first_chars
                AND later.first_s - aside.ended_s BETWEEN -0.001 AND 10
                -- It read more than the new opening, and more than a question.
                AND (
                    cut.cut_by IS NOT NULL
                    OR aside.last_context > greatest(later.first_context, aside.prefix_tokens + 2000)
                ) THEN 'aside'
            -- The provider's own summary has no size. Any other must fit in the new opening, and be a fair part of it.
            WHEN earlier.summary_chars = 0 OR (
                later.first_chars - earlier.system_chars BETWEEN earlier.summary_chars AND 10 * earlier.summary_chars
                AND cut.cut_by IS NULL AND later.first_s - earlier.ended_s < 10
            ) THEN 'appended'
        END AS summariser,
        aside.last_usd AS aside_usd, aside.last_output AS aside_tokens,
        earlier.last_usd AS appended_usd, earlier.last_output AS appended_tokens
    FROM context_pairs AS pairs
    JOIN context_runs AS later ON later.context_id = pairs.context_id
    LEFT JOIN context_cuts AS cut ON cut.event_id = pairs.event_id
    LEFT JOIN context_runs AS earlier ON earlier.context_id = pairs.before_id
    LEFT JOIN context_runs AS aside ON aside.context_id = pairs.previous_id
    WHERE (cut.event_id IS NOT NULL OR (later.first_s = pairs.started_s AND earlier.ended_s <= later.first_s + 0.001))
        -- A worker that serves one session after another has not compacted anything.
        AND coalesce(earlier.last_label = later.first_label, true)
)
SELECT
    call.*, context_id, before_id, calls_after, before_tokens, after_tokens, prefix_tokens,
    kept_tokens, before_read_rate, before_write_rate, after_read_rate, after_write_rate, cold_share,
    CASE
        WHEN cut_by = 'server' OR by_server THEN 'server'
        WHEN cut_by IS NOT NULL OR summariser IS NOT NULL THEN 'client'
        ELSE 'restart'
    END AS kind,
    cut_by IS NULL AS by_order,
    coalesce(inline_tokens, CASE summariser WHEN 'aside' THEN aside_tokens WHEN 'appended' THEN appended_tokens END)
        AS summary_tokens,
    CASE
        WHEN inline_tokens IS NOT NULL THEN inline_usd
        WHEN summariser = 'aside' THEN nullif(aside_usd, -1)
        WHEN summariser = 'appended' THEN nullif(appended_usd, -1)
        WHEN after_source IS DISTINCT FROM 'logs' THEN 0  -- a log may leave its summariser out
    END AS summariser_usd
FROM paired JOIN call_keys AS call ON call.event_id = paired.event_id
WHERE before_tokens > after_tokens
    AND (cut_by IS NOT NULL OR (takes_over AND (summariser IS NOT NULL OR by_server OR carries_on)));
