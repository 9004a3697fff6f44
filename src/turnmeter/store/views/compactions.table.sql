-- Each stretch that took over from a larger one. Where no conversation links the two, order and sizes must do.
WITH paired AS (
    SELECT
        later.stretch_id AS stretch_id, later.agent AS agent, later.model AS model, later.first_turn_id AS turn_id,
        later.first_s AS started_s, later.calls AS calls_after, later.first_context AS after_tokens,
        later.prefix_tokens AS prefix_tokens,
        later.first_read - coalesce(cut.summariser_read, 0) AS kept_tokens,
        later.first_read_rate AS after_read_rate,
        later.first_write_rate AS after_write_rate,
        earlier.stretch_id AS before_id,
        coalesce(cut.before_tokens, earlier.last_context) AS before_tokens,
        coalesce(earlier.last_read_rate, later.first_read_rate) AS before_read_rate,
        coalesce(earlier.last_write_rate, later.first_write_rate) AS before_write_rate,
        coalesce(earlier.cold_calls / nullif(earlier.later_calls, 0), 0) AS cold_share,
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
    FROM compaction_pairs AS pairs
    JOIN compaction_stretches AS later ON later.stretch_id = pairs.stretch_id
    LEFT JOIN compaction_cuts AS cut ON cut.event_id = pairs.stretch_id
    LEFT JOIN compaction_stretches AS earlier ON earlier.stretch_id = pairs.before_id
    LEFT JOIN compaction_stretches AS aside ON aside.stretch_id = pairs.previous_id
)
SELECT
    stretch_id, before_id, agent, model, turn_id, started_s, calls_after, before_tokens, after_tokens, prefix_tokens,
    kept_tokens, before_read_rate, before_write_rate, after_read_rate, after_write_rate, cold_share,
    CASE
        WHEN cut_by = 'server' OR by_server THEN 'server'
        WHEN cut_by IS NOT NULL OR summariser IS NOT NULL THEN 'client'
        ELSE 'restart'
    END AS kind,
    cut_by IS NULL AS inferred,
    coalesce(inline_tokens, CASE summariser WHEN 'aside' THEN aside_tokens WHEN 'appended' THEN appended_tokens END)
        AS summary_tokens,
    CASE
        WHEN inline_tokens IS NOT NULL THEN inline_usd
        WHEN summariser = 'aside' THEN nullif(aside_usd, -1)
        WHEN summariser = 'appended' THEN nullif(appended_usd, -1)
        ELSE 0
    END AS summariser_usd
FROM paired
WHERE before_tokens > after_tokens
    AND (cut_by IS NOT NULL OR (takes_over AND (summariser IS NOT NULL OR by_server OR carries_on)))
