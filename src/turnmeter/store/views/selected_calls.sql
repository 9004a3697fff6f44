-- The calls that pass the filter. Analyses read this, which is `calls` without its costly windows.
SELECT *, $group_key AS group_key FROM priced_calls WHERE $selected
