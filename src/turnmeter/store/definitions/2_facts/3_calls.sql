-- Each outermost turn's session, as the latest of its calls knew it. Calls from before 0.3 name only a conversation.
CREATE TABLE root_sessions AS
SELECT
    root_turn_id,
    coalesce(arg_max(session_id, started_s), 's' || coalesce(arg_min(conversation_id, started_s), root_turn_id))
        AS session_id
FROM priced_calls
WHERE root_turn_id IS NOT NULL
GROUP BY root_turn_id;

-- An answer was rejected if the next call of its conversation is a re-ask.
CREATE TABLE rejected_calls AS
SELECT event_id, next_layer AS rejected_by
FROM (
    SELECT event_id, lead(cause) OVER conversation AS next_cause, lead(layer) OVER conversation AS next_layer
    FROM priced_calls
    WHERE NOT embedding AND turn_id IN (SELECT turn_id FROM priced_calls WHERE cause = 'reask')
    WINDOW conversation AS (PARTITION BY turn_id, conversation_id ORDER BY started_s, event_id)
) AS followed
WHERE next_cause = 'reask';

-- How often each layer repeated calls in each turn, and what that took: money for re-asks, and time for the rest.
CREATE TABLE turn_repeats AS
SELECT
    event_id, count(*) OVER alike AS repeats,
    sum(CASE WHEN cause = 'reask' THEN cost_usd ELSE coalesce(duration_ms, 0) + coalesce(backoff_ms, 0) END) OVER alike
        AS toll
FROM priced_calls
WHERE is_repeat AND turn_id IS NOT NULL
WINDOW alike AS (PARTITION BY turn_id, cause, layer);

CREATE TABLE call_numbers AS
SELECT event_id, row_number() OVER (PARTITION BY turn_id ORDER BY started_s, event_id) AS n
FROM priced_calls
WHERE turn_id IS NOT NULL AND NOT embedding;

-- A few long conversations can be most of a bill, so their odds of being in a sample grow with their size.
CREATE TABLE long_conversations AS
SELECT conversation_id, pow(2, floor(log2(sum(input_tokens) / 250000))) AS odds
FROM priced_calls
GROUP BY conversation_id
HAVING sum(input_tokens) >= 500000;

-- One row for each attempt sent to a model, embeddings included. Slice 0 holds those that were loaded only as context.
CREATE TABLE call_facts AS
SELECT
    c.* EXCLUDE (root_turn_id, session_id, message_chars, compaction),
    coalesce(c.labels['session'], root.session_id) AS session_id,
    n,
    rejected_calls.event_id IS NOT NULL AS rejected,
    rejected_by,
    turn_repeats.repeats AS turn_repeats,
    round(turn_repeats.toll, 9) AS turn_repeats_toll,
    c.compaction IS NOT NULL AS compacted,
    cut.event_id AS cut_id,
    -- A compaction breaks the cache on purpose, and is judged apart.
    CASE WHEN change.cut_by IS NULL THEN nullif(change.lost_tokens, 0) END AS lost_tokens,
    change.unread_tokens AS unread_tokens,
    change.unread_tokens * change.last_premium AS unread_usd,
    last_writes.alone AS last_write_alone,
    coalesce(odds, 1) AS odds
FROM priced_calls AS c
LEFT JOIN root_sessions AS root ON root.root_turn_id = c.root_turn_id
LEFT JOIN call_numbers ON call_numbers.event_id = c.event_id
LEFT JOIN turn_repeats ON turn_repeats.event_id = c.event_id
LEFT JOIN rejected_calls ON rejected_calls.event_id = c.event_id
LEFT JOIN cache_changes AS change ON change.event_id = c.event_id
LEFT JOIN last_writes ON last_writes.event_id = c.event_id
LEFT JOIN long_conversations ON long_conversations.conversation_id = c.conversation_id
LEFT JOIN context_cuts AS cut
    ON cut.conversation_id = c.conversation_id AND c.started_s >= cut.started_s AND c.started_s < cut.until_s
WHERE c.slice > 0;

-- What a filter asks of a call. A table of incidents takes these from the call at which each happened.
CREATE VIEW call_keys AS
SELECT slice, event_id, started_s, run_id, agent, model, labels, session_id, turn_id, outer_turn_ids FROM call_facts;
