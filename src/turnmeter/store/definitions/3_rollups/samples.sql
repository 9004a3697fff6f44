-- The calls of the first sessions of each slice, in an order that is random but fixed. The first sessions of all slices
-- together are among them, whole, so the simulator has a sample without reading the facts. See `store/sampling.py`.
CREATE TABLE sampled_calls AS
WITH sessions AS (
    SELECT slice, session_key, substring(md5(session_key), 1, 12) AS draw, count(*) AS calls
    FROM (SELECT slice, coalesce(session_id, conversation_id, event_id) AS session_key FROM cache_calls
        WHERE input_tokens IS NOT NULL) AS keyed
    GROUP BY slice, session_key
),
drawn AS (
    SELECT slice, session_key, draw
    FROM (
        SELECT
            slice, session_key, draw, row_number() OVER in_order AS place,
            sum(calls) OVER in_order - calls AS calls_before
        FROM sessions
        WINDOW in_order AS (PARTITION BY slice ORDER BY draw, session_key)
    ) AS ranked
    WHERE calls_before < 5000 OR (place <= 30 AND calls_before < 20000)
)
SELECT
    c.slice AS slice, draw, event_id, session_id, conversation_id, turn_id, started_s, agent, api, host, model,
    service_tier, cause, layer, cache_break, rewritten_message, stable_prefix_chars, catalog_id, catalog_chars,
    system_chars, history_chars, tool_result_chars, new_input_chars, agent_message_chars, reply_chars, media_count,
    server_history, tool_calls, tool_results, input_tokens, context_size, output_tokens, reasoning_tokens, read_tokens,
    written_tokens, long_share, reports_reads, cost_usd, input_price, read_price, write_price, write_1h_price,
    output_price, cache_asked
FROM cache_calls AS c
JOIN drawn ON drawn.slice = c.slice AND drawn.session_key = coalesce(c.session_id, c.conversation_id, c.event_id)
WHERE input_tokens IS NOT NULL;
