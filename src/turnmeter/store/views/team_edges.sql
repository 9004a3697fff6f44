-- One row for each sender and recipient in a team. Where calls were checked, an edge that never appeared cost nothing.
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
FROM costed
