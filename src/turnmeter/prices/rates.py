"""One set of rates, and what a source of rates must tell."""

from datetime import date
from typing import Final, Literal, NamedTuple, Protocol

from msgspec import Struct

DAY = 86_400
LOCAL: Final = "local"  # the tier, and the basis, of a model that its user runs
STANDARD_TIERS = ("default", "standard", "auto", "on_demand", "unspecified")
Basis = Literal["settings", "provider", "maker", "local"]

# Dollars per million tokens. A kind of token with no rate of its own costs what the wider kind does.
WIDER_KINDS = {
    **dict.fromkeys(("cache_read", "cache_write", "input_audio", "input_image", "input_video"), "input"),
    **dict.fromkeys(("output_audio", "output_image", "output_video", "reasoning"), "output"),
    **dict.fromkeys(("cache_read_audio", "cache_read_image"), "cache_read"),
    "cache_write_1h": "cache_write",
}
TOKEN_RATES = ("input", "output", *WIDER_KINDS)
RATE_NAMES = (*TOKEN_RATES, "requests", "web_searches", "file_searches", "search_units", "characters", "audio_hours")


class Rate(Struct, frozen=True, kw_only=True):
    basis: Basis | None
    source: str | None  # the list or lists that it is from
    stands_in_for: str | None  # what no list has rates for, so that these are only a lower bound
    by_token: bool
    lists_long_writes: bool

    input: float
    output: float
    cache_read: float
    cache_write: float
    cache_write_1h: float
    input_audio: float
    input_image: float
    input_video: float
    output_audio: float
    output_image: float
    output_video: float
    cache_read_audio: float
    cache_read_image: float
    reasoning: float

    requests: float = 0.0  # per thousand, as are the searches
    web_searches: float | None = None
    file_searches: float | None = None
    search_units: float | None = None
    characters: float | None = None  # per million
    audio_hours: float | None = None

    @classmethod
    def of(
        cls, basis: Basis | None, given: dict[str, float], source: str | None = None, stands_in_for: str | None = None
    ) -> "Rate":
        rates = {"input": 0.0, "output": 0.0} | given
        for kind, wider in WIDER_KINDS.items():
            rates.setdefault(kind, rates[wider])
        return cls(
            basis=basis,
            source=source,
            stands_in_for=stands_in_for,
            by_token="input" in given or "output" in given,
            lists_long_writes="cache_write_1h" in given or basis == "settings",
            **rates,
        )


NO_RATE = Rate.of(None, {})


class Edges(NamedTuple):
    """Where a rate may change. Each value is the first one on the new side."""

    days: set[int]  # midnights in UTC, as seconds since the Unix epoch
    times_of_day: set[int]  # seconds since midnight in UTC
    input_tokens: set[int]


def midnight(day: date) -> int:
    """In UTC, as seconds since the Unix epoch."""
    return (day - date(1970, 1, 1)).days * DAY


class Source(Protocol):
    def edges(self) -> Edges: ...

    def rate(self, at: int, input_tokens: int) -> Rate | None: ...
