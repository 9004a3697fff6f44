-- The selected turns with their groups, kept so that analyses sum their calls only once.
SELECT
    * EXCLUDE (labels, run_id, tool_count),
    $group_key AS group_key,
    -- Turns of one kind should be alike. Those with no name are told apart by what they ask for.
    concat_ws(' ', agent, coalesce(turn_name, concat_ws(' ', model, tool_count))) AS kind
FROM turn_totals
