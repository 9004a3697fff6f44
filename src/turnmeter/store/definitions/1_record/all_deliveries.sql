-- One row for each message and recipient, with all that was later learned of it.
CREATE TABLE all_deliveries AS
WITH facts AS (
    SELECT
        delivery_id, state, batch, started_s, CASE WHEN state = 'answered' THEN started_s END AS answered_s,
        CAST(NULL AS VARCHAR) AS sent_id, false AS answers_recorded
    FROM stored_delivery_update
    UNION ALL
    SELECT delivery_id, state, NULL, started_s, answered_at, event_id, answers_recorded FROM stored_delivery
),
learned AS (
    SELECT
        delivery_id,
        max(CASE state WHEN 'shown' THEN 4 WHEN 'partial' THEN 3 WHEN 'dropped' THEN 2 WHEN 'pending' THEN 0 ELSE 1 END)
            AS standing,
        coalesce(
            min(CASE WHEN state IN ('shown', 'partial') THEN batch END), min(CASE WHEN state = 'dropped' THEN batch END)
        ) AS batch,
        min(answered_s) AS answered_s,
        max(coalesce(answered_s, started_s)) AS latest_s,
        count(*) - count(sent_id) AS updates,
        -- A log that is imported again after it changed gives a delivery a second event.
        coalesce(min(CASE WHEN answers_recorded THEN sent_id END), min(sent_id)) AS counted_id
    FROM facts
    GROUP BY delivery_id
),
known AS (
    SELECT sent.*, learned.* EXCLUDE (delivery_id)
    FROM stored_delivery AS sent JOIN learned ON learned.delivery_id = sent.delivery_id
),
runs AS (
    SELECT
        team, run_id,
        max(latest_s) AS run_end_s,
        max(max(standing + updates)) OVER (PARTITION BY team) AS followed
    FROM known
    GROUP BY team, run_id
)
SELECT
    team, run_id, turn_id, conversation_id, round, message_id, sender, recipient, kind, chars,
    started_s, outer_turn_ids, root_turn_id, turn_name, inferred, session_id, agent, labels,
    -- Where nothing of a team's deliveries was ever followed up, a recipient may well have had its turn.
    CASE
        WHEN standing = 4 THEN 'shown'
        WHEN standing = 3 THEN 'partial'
        WHEN standing = 2 THEN 'dropped'
        WHEN standing = 1 OR followed = 0 THEN 'unknown'
        ELSE 'pending'
    END AS state,
    standing >= 3 AS was_read,
    -- Of the whole message, since a filter may select only some of its copies.
    count(*) OVER message AS copies,
    count(CASE WHEN standing <> 2 THEN 1 END) OVER message = 0 AS unseen,
    CASE WHEN started_s > 0 THEN started_at END AS sent_at,
    CASE WHEN kind = 'request' AND answers_recorded THEN answered_s IS NULL END AS is_open,
    CASE WHEN kind = 'request' AND started_s > 0 AND answered_s IS NOT NULL THEN
        round(greatest(answered_s - started_s, 0) * 1000, 1)
    END AS wait_ms,
    CASE WHEN kind = 'request' AND started_s > 0 AND answers_recorded AND answered_s IS NULL THEN
        round((run_end_s - started_s) * 1000, 1)
    END AS open_ms,
    -- The recipient's turn at which it competed with others. A log has only its rounds to go by.
    CASE WHEN standing > 0 OR followed = 0 THEN coalesce(batch, CASE WHEN conversation_id IS NULL THEN round END) END
        AS batch
FROM known JOIN runs USING (team, run_id)
WHERE event_id = counted_id
WINDOW message AS (PARTITION BY team, run_id, conversation_id, sender, message_id);
