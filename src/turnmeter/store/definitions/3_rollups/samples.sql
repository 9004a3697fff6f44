-- The calls of each slice's first draws. The first draws of all slices together are among them, so the simulator has a
-- sample without reading the facts. `store/sampling.py` says how many are wanted.
CREATE TABLE sampled_calls AS
WITH drawn AS (
    SELECT slice, max(draw) AS last_draw
    FROM (
        SELECT
            slice, draw, row_number() OVER in_order AS place, sum(calls) OVER in_order - calls AS calls_before
        FROM (SELECT slice, draw, least(count(*), 1000) AS calls FROM replayable_calls GROUP BY slice, draw) AS draws
        WINDOW in_order AS (PARTITION BY slice ORDER BY draw)
    ) AS ranked
    WHERE calls_before < 5000 OR (place <= 30 AND calls_before < 10000)
    GROUP BY slice
)
SELECT
    c.slice AS slice, draw, odds, event_id, session_id, conversation_id, turn_id, started_s, agent, api, host, model,
    service_tier, cause, layer, cache_break, rewritten_message, stable_prefix_chars, catalog_id, catalog_chars,
    system_chars, history_chars, tool_result_chars, new_input_chars, agent_message_chars, reply_chars, media_count,
    server_history, tool_calls, tool_results, input_tokens, context_size, output_tokens, reasoning_tokens, read_tokens,
    written_tokens, long_share, reports_reads, cost_usd, input_price, read_price, write_price, write_1h_price,
    output_price, band_from_tokens, band_to_tokens, cache_asked
FROM replayable_calls AS c JOIN drawn ON drawn.slice = c.slice
WHERE draw <= last_draw
ORDER BY draw;
