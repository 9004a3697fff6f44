-- Every selected event that makes a turn known.
SELECT turn_id, outer_turn_ids, root_turn_id, run_id, labels, started_s, false AS ended
FROM call_events WHERE turn_id IS NOT NULL
UNION ALL
SELECT turn_id, outer_turn_ids, root_turn_id, run_id, labels, started_s, true AS ended
FROM turn_events WHERE turn_id IS NOT NULL
