-- Deliveries summed by run and edge.
CREATE TABLE team_links AS
SELECT
    team, run_id, sender, recipient,
    count(*) AS deliveries,
    sum(chars) AS chars,
    count(CASE WHEN state = 'shown' THEN 1 END) AS shown,
    count(CASE WHEN state = 'partial' THEN 1 END) AS partial,
    count(CASE WHEN state = 'dropped' THEN 1 END) AS dropped,
    count(CASE WHEN state = 'pending' THEN 1 END) AS pending,
    count(CASE WHEN state = 'unknown' THEN 1 END) AS unknown,
    count(CASE WHEN kind = 'request' THEN 1 END) AS requests,
    count(CASE WHEN was_read AND kind <> 'request' THEN 1 END) AS read_notices,
    sum(CASE WHEN was_read THEN chars END) AS read_chars
FROM deliveries
GROUP BY team, run_id, sender, recipient;

-- One row for each turn of a recipient: how many deliveries it had, and how many of them it read.
CREATE VIEW team_batches AS
SELECT
    team, run_id, recipient, batch,
    count(*) AS offered,
    count(CASE WHEN was_read THEN 1 END) AS was_read,
    count(CASE WHEN state = 'dropped' THEN 1 END) AS dropped
FROM deliveries
WHERE batch IS NOT NULL
GROUP BY team, run_id, recipient, batch;

-- What each edge's messages cost as input, every appearance counted, at the rates of the calls that held them.
CREATE TABLE team_edge_costs AS
WITH tokens AS (
    SELECT
        event_id, input_price, read_price, write_price, write_1h_price,
        greatest(coalesce(input_tokens, 0) - coalesce(cache_read_tokens, 0), 1) AS uncached,
        coalesce(cache_write_tokens, 0) AS written,
        coalesce(cache_write_1h_tokens, 0) AS written_1h
    FROM all_calls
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
GROUP BY team, sender, recipient;

-- One row for each sender and recipient in a team. Where calls were checked, an edge that never appeared cost nothing.
CREATE VIEW team_edges AS
WITH edges AS (
    SELECT
        team, sender, recipient,
        sum(deliveries) AS deliveries,
        sum(chars) AS chars,
        sum(shown + partial) AS was_read,
        sum(dropped) AS dropped,
        sum(unknown) AS unknown,
        sum(requests) AS requests,
        sum(read_chars) AS read_chars
    FROM team_links
    GROUP BY team, sender, recipient
),
costed AS (
    SELECT
        edges.*, costs.appearances, costs.tokens, costs.cached_tokens, costs.cost_usd, costs.usage_missing,
        costs.cost_missing,
        CASE WHEN edges.was_read + edges.unknown = 0 AND edges.team IN (SELECT team FROM team_edge_costs) THEN 0 END
            AS nothing
    FROM edges LEFT JOIN team_edge_costs AS costs
        ON costs.team = edges.team AND costs.sender = edges.sender AND costs.recipient = edges.recipient
)
SELECT
    team, sender, recipient, deliveries, requests, chars, read_chars,
    CASE WHEN unknown < deliveries THEN was_read END AS was_read,
    CASE WHEN unknown < deliveries THEN dropped END AS dropped,
    coalesce(appearances, nothing) AS appearances,
    round(coalesce(tokens, nothing), 1) AS tokens,
    round(coalesce(cached_tokens, nothing), 1) AS cached_tokens,
    round(coalesce(cost_usd, nothing), 9) AS cost_usd,
    coalesce(usage_missing, false) AS usage_missing,
    coalesce(cost_missing, false) AS cost_missing
FROM costed;
