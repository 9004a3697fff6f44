-- Each call of the selected turns, once for its own turn and once for every turn around that.
SELECT *, turn_id AS member_of, parent_turn_id AS member_parent, true AS own
FROM priced_calls
WHERE turn_id IS NOT NULL AND $in_selected_turns
UNION ALL
SELECT *, false AS own
FROM (
    SELECT
        *,
        unnest(outer_turn_ids) AS member_of,
        unnest(list_prepend(NULL, outer_turn_ids[:-2])) AS member_parent
    FROM priced_calls
    WHERE parent_turn_id IS NOT NULL AND $in_selected_turns
) AS nested
