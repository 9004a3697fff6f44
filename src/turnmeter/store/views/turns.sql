-- One row for each turn, with its session.
SELECT t.*, coalesce(t.labels['session'], s.session_id, 's' || t.turn_id) AS session_id
FROM turn_totals AS t
LEFT JOIN (SELECT turn_id, min(root_turn_id) AS root_turn_id FROM turn_roots GROUP BY turn_id) AS r ON r.turn_id = t.turn_id
LEFT JOIN turn_sessions AS s ON s.root_turn_id = r.root_turn_id
