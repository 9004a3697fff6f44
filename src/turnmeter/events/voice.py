"""How long a caller waited to hear an answer."""

from typing import Annotated

from turnmeter.events.base import TurnEvent, asks


class VoiceLatency(TurnEvent, kw_only=True, tag="voice_latency"):
    """From the end of the caller's speech to the first audio. Stages do not overlap, and one not told is None."""

    duration_ms: Annotated[float, asks("How long did the caller wait for the first audio?")]
    from_detection: Annotated[bool, asks("Is it timed from when the end of speech was noticed, so too short?")] = False
    transcription_ms: Annotated[float | None, asks("How much of the wait was for the transcript?")] = None
    end_of_turn_ms: Annotated[float | None, asks("How much went on deciding that the caller had finished?")] = None
    model_ms: Annotated[float | None, asks("How much of the wait was for the model?")] = None
    tools_ms: Annotated[float | None, asks("How much of the wait was for tools?")] = None
    synthesis_ms: Annotated[float | None, asks("How much went on turning the answer into speech?")] = None
