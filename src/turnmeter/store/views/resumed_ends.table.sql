-- The ends of turns that a later framework run carried on.
SELECT resumes AS event_id FROM stored_turn WHERE resumes IS NOT NULL
