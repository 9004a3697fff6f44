-- Events that are not to be counted, since another tells of the same thing.
SELECT event_id FROM proxy_surplus_events
UNION
SELECT event_id FROM otlp_surplus_events
