-- One row for each execution of a tool.
SELECT * FROM tool_run_events
