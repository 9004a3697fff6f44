-- One row for each spoken turn that was answered aloud. The stages and the rest add up to its wait.
SELECT
    *,
    round(greatest(
        duration_ms - coalesce(transcription_ms, 0) - coalesce(end_of_turn_ms, 0) - coalesce(model_ms, 0)
        - coalesce(tools_ms, 0) - coalesce(synthesis_ms, 0),
        0
    ), 1) AS rest_ms
FROM voice_latency_events
