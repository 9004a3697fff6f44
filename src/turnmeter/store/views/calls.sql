-- One row for each attempt sent to a model, embeddings included.
WITH numbered AS (
    SELECT
        CASE WHEN turn_id IS NOT NULL AND NOT embedding THEN
            row_number() OVER (PARTITION BY turn_id, embedding ORDER BY started_s, event_id)
        END AS n,
        * EXCLUDE (input_price, output_price, read_price, write_price, write_1h_price, session_id),
        event_id IN (SELECT event_id FROM rejected_calls) AS rejected
    FROM priced_calls
    WHERE turn_id IS NULL OR $in_selected_turns
)
SELECT c.*, coalesce(c.labels['session'], s.session_id) AS session_id
FROM (SELECT * FROM numbered WHERE $selected) AS c LEFT JOIN turn_sessions AS s ON s.root_turn_id = c.root_turn_id
