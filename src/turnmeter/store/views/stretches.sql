-- One row for each stretch.
SELECT $stretch_sums FROM compaction_calls GROUP BY stretch_id
