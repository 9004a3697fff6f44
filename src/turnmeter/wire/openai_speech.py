"""What OpenAI's Realtime events tell of speech. Where it has two names or places, the second is the beta's."""

from msgspec import Struct
from msgspec.json import Decoder

from turnmeter.wire.framing import UNREADABLE

SPEECH_STARTED = "input_audio_buffer.speech_started"
SPEECH_STOPPED = "input_audio_buffer.speech_stopped"
COMMIT = "input_audio_buffer.commit"
AUDIO = ("response.output_audio.delta", "response.audio.delta")
SETTINGS = ("session.created", "session.updated")


class _Detection(Struct, gc=False):
    type: str | None = None
    silence_duration_ms: float | None = None


class _Input(Struct, gc=False):
    turn_detection: _Detection | None = None


class _Audio(Struct, gc=False):
    input: _Input | None = None


class _Session(_Input, gc=False):
    audio: _Audio | None = None


class _Event(Struct, gc=False):
    session: _Session


_read = Decoder(_Event).decode


def silence_seconds(event: bytes) -> float | None:
    """How long the server listens to silence before it says that speech has stopped. A semantic detector varies."""
    try:
        session = _read(event).session
    except UNREADABLE:
        return None
    detection = ((session.audio and session.audio.input) or session).turn_detection
    if detection is None or detection.type == "semantic_vad" or detection.silence_duration_ms is None:
        return None
    return max(detection.silence_duration_ms, 0) / 1000
