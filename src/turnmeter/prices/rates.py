"""One set of rates, and what a source of rates must tell."""

from typing import Literal, NamedTuple, Protocol

from msgspec import Struct

from turnmeter.events.calls import Usage

DAY = 86_400
Basis = Literal["settings", "provider", "maker"]


class Rate(Struct, frozen=True, kw_only=True):
    """Dollars per million tokens, and per thousand searches or requests."""

    basis: Basis
    input: float
    output: float
    cache_read: float
    cache_write: float
    cache_write_1h: float
    input_audio: float
    output_audio: float
    web_searches: float
    requests: float

    @classmethod
    def of(cls, basis: Basis, given: dict[str, float]) -> "Rate":
        """A kind of token with no rate of its own costs what the wider kind does."""
        input, output = given.get("input", 0.0), given.get("output", 0.0)
        cache_write = given.get("cache_write", input)
        wider = dict.fromkeys(("input", "cache_read", "input_audio"), input)
        wider |= dict.fromkeys(("output", "output_audio"), output)
        wider |= dict.fromkeys(("cache_write", "cache_write_1h"), cache_write)
        return cls(basis=basis, **({"web_searches": 0.0, "requests": 0.0} | wider | given))

    def cost_usd(self, usage: Usage) -> float:
        """Parts are capped at their whole, since providers report impossible counts. `store.pricing` is this in SQL."""
        input, output = usage.input_tokens or 0, usage.output_tokens or 0
        read = min(usage.cache_read_tokens or 0, input)
        write = min(usage.cache_write_tokens or 0, input - read)
        write_1h = min(usage.cache_write_1h_tokens or 0, write)
        audio_in = min(usage.input_audio_tokens or 0, input - read - write)
        audio_out = min(usage.output_audio_tokens or 0, output)
        tokens = (
            (input - read - write - audio_in) * self.input
            + read * self.cache_read
            + (write - write_1h) * self.cache_write
            + write_1h * self.cache_write_1h
            + audio_in * self.input_audio
            + (output - audio_out) * self.output
            + audio_out * self.output_audio
        )
        return tokens / 1e6 + ((usage.web_searches or 0) * self.web_searches + self.requests) / 1e3


RATE_NAMES = tuple(name for name in Rate.__struct_fields__ if name != "basis")


class Edges(NamedTuple):
    """Where a rate may change. Each value is the first one on the new side."""

    days: set[int]  # midnights in UTC, as seconds since the Unix epoch
    times_of_day: set[int]  # seconds since midnight in UTC
    input_tokens: set[int]


class Source(Protocol):
    def edges(self) -> Edges: ...

    def rate(self, at: int, input_tokens: int) -> Rate | None: ...
