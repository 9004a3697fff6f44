-- Each turn that a selected event names, with the outermost turn around it, and some of them many times.
SELECT unnest(list_append(outer_turn_ids, turn_id)) AS turn_id, root_turn_id FROM turn_mentions
