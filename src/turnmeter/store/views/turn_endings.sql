-- How each selected turn ended, in words. Nothing is known of an inferred turn's end but its last call.
WITH stopped AS (
    SELECT turn_id, min("limit") AS budget FROM stored_breach WHERE stopped GROUP BY turn_id
)
SELECT
    selected_turns.*,
    budget,
    CASE
        WHEN budget IS NOT NULL THEN 'stopped by its ' || budget || ' budget'
        WHEN error_type IS NOT NULL THEN 'raised ' || error_type
        WHEN ended THEN 'returned'
        WHEN NOT inferred THEN 'killed or still running'
    END AS ending
FROM selected_turns LEFT JOIN stopped ON stopped.turn_id = selected_turns.turn_id
