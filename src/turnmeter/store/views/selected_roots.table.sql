-- The outermost turns in which something passes the filter.
SELECT root_turn_id FROM amended_calls WHERE $selected AND root_turn_id IS NOT NULL
UNION
SELECT root_turn_id FROM turn_events WHERE root_turn_id IS NOT NULL
