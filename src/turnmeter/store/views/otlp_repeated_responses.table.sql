-- Counting them first spares most calls a sort.
SELECT response FROM otlp_witnesses GROUP BY response HAVING count(*) > 1
