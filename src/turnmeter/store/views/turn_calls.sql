-- Each call of the selected turns, once for its own turn and once for every turn around that.
SELECT *, member_of = turn_id AS own
FROM (
    SELECT
        *,
        unnest(list_append(outer_turn_ids, turn_id)) AS member_of,
        unnest(list_prepend(NULL, outer_turn_ids)) AS member_parent
    FROM priced_calls
    WHERE turn_id IS NOT NULL AND $in_selected_turns
) AS members
