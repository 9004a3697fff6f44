-- How a stretch began and ended, from its calls. A query pays only for the columns that it reads.
stretch_id,
min(coalesce(conversation_id, event_id)) AS conversation_id,
min(run_id) AS run_id,
min(agent) AS agent,
min(host) AS host,
arg_max(model, started_s) AS model,
count(*) AS calls,
count(CASE WHEN wait_ms IS NOT NULL THEN 1 END) AS later_calls,
count(CASE WHEN wait_ms IS NOT NULL AND read_tokens = 0 THEN 1 END) AS cold_calls,
max(read_tokens) AS most_read,
min(started_s) AS first_s,
arg_min(turn_id, started_s) AS first_turn_id,
arg_min(context_size, started_s) AS first_context,
arg_min(read_tokens, started_s) AS first_read,
arg_min(input_chars - catalog_chars, started_s) AS first_chars,
arg_min(greatest(history_chars, agent_message_chars), started_s) AS opening_message_chars,
min(catalog_chars) AS catalog_chars,
min(system_chars) AS system_chars,
min(prefix_tokens) AS prefix_tokens,
arg_min(read_rate, started_s) AS first_read_rate,
arg_min(write_rate, started_s) AS first_write_rate,
max(started_s) AS last_s,
max(started_s + coalesce(duration_ms, 0) / 1000) AS ended_s,
arg_max(turn_id, started_s) AS last_turn_id,
arg_max(context_size, started_s) AS last_context,
arg_max(read_tokens, started_s) AS last_read,
arg_max(written_tokens, started_s) AS last_written,
arg_max(read_rate, started_s) AS last_read_rate,
arg_max(write_rate, started_s) AS last_write_rate,
arg_max(write_rate - input_rate, started_s) AS last_premium,
-- The last call, in case it wrote a summary: a long answer to a new request, or the provider's own compaction.
arg_max(coalesce(cost_usd, -1), started_s) AS last_usd,
arg_max(coalesce(output_tokens, 0), started_s) AS last_output,
arg_max(
    CASE
        WHEN compaction.input_tokens >= input_tokens THEN 0
        WHEN cause = 'first' AND reply_chars >= 200 AND len(tool_calls) = 0 THEN reply_chars
        ELSE 1e18
    END,
    started_s
) AS summary_chars,
arg_max(CASE WHEN compaction IS NULL THEN 0 ELSE 1 END, started_s) AS ends_by_server
