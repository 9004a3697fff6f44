-- The commonest values of each label, which the dashboard's filter offers.
CREATE TABLE label_values AS
WITH counted AS (
    SELECT slice, mix, key, labels[key] AS value, count(*) AS turns
    FROM (SELECT slice, mix, labels, unnest(map_keys(labels)) AS key FROM selected_turns) AS labelled
    GROUP BY ALL
)
SELECT * FROM counted
QUALIFY row_number() OVER (PARTITION BY slice, mix, key ORDER BY turns DESC, value) <= 100;
