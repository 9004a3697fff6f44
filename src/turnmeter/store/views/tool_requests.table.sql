-- How often models asked for each tool, under each catalog.
SELECT catalog_id, tool, count(*) AS calls, max(turn_id) AS example_turn_id
FROM (SELECT catalog_id, turn_id, unnest(tool_calls) AS tool FROM amended_calls WHERE $selected) AS asked
GROUP BY catalog_id, tool
