-- `cache_use` is the view `cache_calls`, of `priced_calls`.

-- Each call that could not reuse its prefix, or whose context was cut, beside the call before it.
CREATE TABLE cache_changes AS
WITH followed AS (
    SELECT
        event_id, conversation_id, turn_id, started_s, cache_break, context_size, prefix_tokens,
        read_tokens, written_tokens, read_rate, write_rate, input_rate, reports_reads, reports_writes,
        coalesce(compaction.cleared_tokens, 0) AS cleared_tokens,
        CASE WHEN compaction IS NULL THEN 0 ELSE 1 END AS by_server,
        CASE WHEN compaction.input_tokens < input_tokens THEN compaction.input_tokens END AS summarised_tokens,
        compaction.output_tokens * output_rate AS summary_usd,
        compaction.output_tokens AS summary_tokens
    FROM cache_use
    WHERE input_tokens IS NOT NULL AND conversation_id IN (
        SELECT conversation_id FROM priced_calls WHERE cache_break IS NOT NULL OR compaction IS NOT NULL
    )
),
paired AS (
    SELECT
        *,
        lag(context_size) OVER conversation AS last_context,
        lag(read_tokens) OVER conversation AS last_read,
        lag(written_tokens) OVER conversation AS last_written,
        lag(write_rate - input_rate) OVER conversation AS last_premium,
        -- A provider that clears tool results says so again on every later call.
        cleared_tokens - coalesce(lag(cleared_tokens) OVER conversation, 0) AS newly_cleared,
        by_server + coalesce(lag(by_server) OVER conversation, 0) AS server_marks
    FROM followed
    WINDOW conversation AS (PARTITION BY conversation_id ORDER BY started_s, event_id)
),
judged AS (
    SELECT
        *,
        CASE
            WHEN summarised_tokens IS NOT NULL OR newly_cleared > 0 THEN 'server'
            WHEN last_context IS NULL OR last_context - context_size < greatest(0.3 * last_context, 1024) THEN NULL
            WHEN server_marks > 0 THEN 'server'
            WHEN cache_break IN ('history_rewritten', 'system_changed', 'tools_changed') THEN 'client'
        END AS cut_by,
        least(coalesce(last_context, prefix_tokens), context_size) AS reusable_tokens,
        -- The call's cache reads cover the provider's summariser and the prefix.
        least(greatest(read_tokens - prefix_tokens, 0), coalesce(summarised_tokens, 0)) AS summariser_read
    FROM paired
)
SELECT
    event_id, conversation_id, turn_id, started_s, cache_break, cut_by, summary_tokens,
    CASE WHEN newly_cleared > 0 THEN context_size + newly_cleared ELSE coalesce(last_context, summarised_tokens) END
        AS before_tokens,
    summariser_read,
    summariser_read * read_rate + (summarised_tokens - summariser_read) * input_rate + summary_usd AS summariser_usd,
    -- Where writes are reported, what was not written would not have been read either.
    CASE
        WHEN NOT reports_reads OR reusable_tokens < 1024 THEN 0
        WHEN reports_writes THEN least(greatest(reusable_tokens - read_tokens, 0), written_tokens)
        ELSE greatest(reusable_tokens - read_tokens, 0)
    END AS lost_tokens,
    write_rate - read_rate AS lost_rate,
    coalesce(greatest(last_written - greatest(read_tokens - last_read, 0), 0), 0) AS unread_tokens,
    last_premium
FROM judged
WHERE cache_break IS NOT NULL OR cut_by IS NOT NULL;

-- Where a conversation went on with a smaller context, until when, and the context run that came before.
CREATE TABLE context_cuts AS
SELECT
    *,
    coalesce(lead(started_s) OVER conversation, 1e18) AS until_s,
    coalesce(lag(event_id) OVER conversation, conversation_id) AS before_id
FROM cache_changes
WHERE cut_by IS NOT NULL
WINDOW conversation AS (PARTITION BY conversation_id ORDER BY started_s, event_id);

-- A context run is the part of a conversation between two cuts, in which the context only grows.
CREATE VIEW context_calls AS
SELECT c.*, coalesce(cut.event_id, c.conversation_id, c.event_id) AS context_id
FROM cache_use AS c
LEFT JOIN context_cuts AS cut
    ON cut.conversation_id = c.conversation_id AND c.started_s >= cut.started_s AND c.started_s < cut.until_s
WHERE c.input_tokens IS NOT NULL;

-- The calls that wrote to the cache and were their conversation's last, and whether they were its only one.
CREATE TABLE last_writes AS
SELECT event_id, context_calls = 1 AS alone
FROM (
    SELECT
        event_id, written_tokens,
        count(*) OVER (PARTITION BY context_id) AS context_calls,
        row_number() OVER (
            PARTITION BY coalesce(conversation_id, event_id) ORDER BY started_s DESC, event_id DESC
        ) AS recency
    FROM context_calls
    WHERE coalesce(conversation_id, event_id) IN (
        SELECT coalesce(conversation_id, event_id) FROM cache_use WHERE written_tokens > 0
    )
) AS ranked
WHERE recency = 1 AND written_tokens > 0;
