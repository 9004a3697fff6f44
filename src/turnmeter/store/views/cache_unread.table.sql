-- Cache writes that nothing read: those just before a break, and a conversation's last.
-- Tools and system prompt are shared, so they count as read if any later call with the like read anything.
WITH ends AS (
    SELECT
        conversation_id, model, catalog_chars, system_chars, prefix_tokens, calls, last_s, last_turn_id, last_read,
        last_written, last_premium,
        CASE WHEN most_read > 0 THEN last_s END AS read_s
    FROM stretches
),
readers AS (
    SELECT model, catalog_chars, system_chars, max(read_s) AS last_read_s
    FROM ends
    GROUP BY model, catalog_chars, system_chars
),
unread AS (
    SELECT
        greatest(
            last_written - CASE WHEN last_read_s > last_s THEN greatest(prefix_tokens - last_read, 0) ELSE 0 END, 0
        ) AS tokens,
        last_premium, last_turn_id AS turn_id, calls = 1 AS alone
    FROM ends AS s
    LEFT JOIN readers AS r
        ON r.model = s.model AND r.catalog_chars = s.catalog_chars AND r.system_chars = s.system_chars
    LEFT JOIN (SELECT conversation_id, max(started_s) AS last_cut_s FROM compaction_cuts GROUP BY conversation_id) AS c
        ON c.conversation_id = s.conversation_id
    WHERE last_written > 0 AND last_s >= coalesce(last_cut_s, 0)
    UNION ALL
    SELECT unread_tokens, last_premium, turn_id, false FROM cache_changes
)
SELECT
    alone, count(*) AS calls, sum(tokens) AS tokens, round(sum(tokens * last_premium), 9) AS cost_usd,
    max(turn_id) AS example_turn_id
FROM unread
WHERE tokens > 0
GROUP BY alone
