-- The session of each outermost turn, which its latest call knew best. Format 1 stored none, only conversations.
SELECT
    root_turn_id,
    coalesce(
        arg_max(session_id, started_s),
        's' || coalesce(arg_min(conversation_id, started_s), root_turn_id)
    ) AS session_id
FROM amended_calls
WHERE root_turn_id IS NOT NULL
GROUP BY root_turn_id
