-- Each tool of each catalog, with its share of the catalog's weight. A deferred tool has none.
WITH listed AS (SELECT catalog_id, unnest(tools) AS declared FROM stored_catalog),
sized AS (
    SELECT catalog_id, declared.name AS tool, sum(CASE WHEN declared.deferred THEN 0 ELSE declared.chars END) AS chars
    FROM listed
    GROUP BY catalog_id, declared.name
)
SELECT catalog_id, tool, chars, chars / greatest(sum(chars) OVER (PARTITION BY catalog_id), 1) AS share
FROM sized
