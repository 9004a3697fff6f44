-- From the first to the last call that a filtered reading needs.
SELECT min(started_s) AS earliest_s, max(started_s) AS latest_s
FROM amended_calls
WHERE ($selected) OR $in_selected_turns
