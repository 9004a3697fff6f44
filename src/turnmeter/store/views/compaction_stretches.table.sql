-- The stretches that may have had a part in a compaction. Summing up every stretch in full would be slow.
SELECT $stretch_sums
FROM compaction_calls
WHERE stretch_id IN (
    SELECT stretch_id FROM compaction_pairs
    UNION ALL SELECT before_id FROM compaction_pairs
    UNION ALL SELECT previous_id FROM compaction_pairs
)
GROUP BY stretch_id
