"""A caller's wait for the first audio, and what was going on during it."""

import math
from itertools import pairwise
from typing import Literal, get_args

from msgspec import Struct

from turnmeter.events.voice import VoiceLatency
from turnmeter.recorder.clock import ms_between
from turnmeter.recorder.turns import Turn

# Time in which stages overlap goes to the first of them here: a model that starts early is not yet being waited for.
Stage = Literal["transcription", "end_of_turn", "synthesis", "tools", "model"]


class Span(Struct, gc=False):
    stage: Stage
    start: float
    end: float = math.inf


class Wait:
    """Its times are readings of the monotonic clock. Work may begin before the speech has ended."""

    is_over = False

    def __init__(self, speech_ended: float | None = None, from_detection: bool = False) -> None:
        self.speech_ended = speech_ended  # None while the caller is speaking, or if the input was typed
        self.from_detection = from_detection
        self._spans: list[Span] = []

    def start(self, speech_ended: float, from_detection: bool = False) -> None:
        self.speech_ended, self.from_detection = speech_ended, from_detection

    def add(self, stage: Stage, start: float, end: float = math.inf) -> Span:
        self._spans.append(span := Span(stage, start, end))
        return span

    def take(self, other: "Wait") -> None:
        self.speech_ended, self.from_detection = other.speech_ended, other.from_detection
        self._spans += other._spans

    def has(self, stage: Stage) -> bool:
        return any(span.stage == stage for span in self._spans)

    def end(self, heard: float, turn: Turn, agent: str | None) -> None:
        """Only the first audio after speech is recorded."""
        spoke, clock = self.speech_ended, turn.home.clock
        if spoke is None or heard < spoke or self.is_over:
            return
        self.is_over = True
        started_at = round(clock.timestamp() - (clock.monotonic() - spoke), 6)
        latency = VoiceLatency(started_at=started_at, duration_ms=ms_between(spoke, heard))
        latency.from_detection = self.from_detection
        for stage, ms in self._split(spoke, heard).items():
            setattr(latency, f"{stage}_ms", round(ms, 1))
        turn.home.writer.write(turn.stamp(latency, agent))

    def _split(self, spoke: float, heard: float) -> dict[Stage, float]:
        stages = {span.stage: 0.0 for span in self._spans}
        edges = {edge for span in self._spans for edge in (span.start, span.end) if spoke < edge < heard}
        for start, end in pairwise(sorted({spoke, *edges, heard})):
            if running := [span.stage for span in self._spans if span.start <= start < span.end]:
                stages[min(running, key=get_args(Stage).index)] += ms_between(spoke, end) - ms_between(spoke, start)
        return stages
