-- What each edge's messages cost as input, every appearance counted, at the rates of the calls that held them.
WITH tokens AS (
    SELECT
        event_id, input_price, read_price, write_price, write_1h_price,
        greatest(coalesce(usage.input_tokens, 0) - coalesce(usage.cache_read_tokens, 0), 1) AS uncached,
        coalesce(usage.cache_write_tokens, 0) AS written,
        coalesce(usage.cache_write_1h_tokens, 0) AS written_1h
    FROM priced_calls
    WHERE event_id IN (SELECT call_event_id FROM appearance_events)
),
rated AS (
    SELECT
        event_id,
        read_price AS cached_rate,
        input_price + (
            least(written, uncached) * (write_price - input_price)
            + least(written_1h, written, uncached) * (write_1h_price - write_price)
        ) / uncached AS uncached_rate
    FROM tokens
),
priced AS (
    SELECT
        seen.team, seen.sender, seen.agent AS recipient, seen."count" AS appearances, seen.tokens, seen.cached_tokens,
        (seen.cached_tokens * cached_rate + (seen.tokens - seen.cached_tokens) * uncached_rate) / 1e6 AS cost_usd
    FROM appearance_events AS seen LEFT JOIN rated ON rated.event_id = seen.call_event_id
)
SELECT
    team, sender, recipient,
    sum(appearances) AS appearances,
    sum(tokens) AS tokens,
    sum(cached_tokens) AS cached_tokens,
    sum(cost_usd) AS cost_usd,
    count(tokens) < count(*) AS usage_missing,
    count(cost_usd) < count(*) AS cost_missing
FROM priced
GROUP BY team, sender, recipient
