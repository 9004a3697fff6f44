-- Each turn that a selected event names, with the outermost turn around it. Rows repeat.
SELECT unnest(list_append(outer_turn_ids, turn_id)) AS turn_id, root_turn_id FROM turn_mentions
