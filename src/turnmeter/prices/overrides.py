"""The user's own rates: `[[prices]]` in the settings."""

import re
from datetime import date
from fnmatch import fnmatchcase
from typing import Annotated

from msgspec import Meta, Struct

from turnmeter.prices.rates import RATE_NAMES, Edges, Rate, midnight

Dollars = Annotated[float, Meta(ge=0, le=1e9)]
SNAPSHOT_DATE = re.compile(r"[-@](?:\d{4}-?\d\d-?\d\d|\d\d-?\d\d|\d\d-\d{4}|00\d)$")


class Override(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    model: str
    host: str | None = None
    service_tier: str | None = None
    since: date | None = None
    until: date | None = None
    above_input_tokens: Annotated[int, Meta(ge=0)] | None = None

    input: Dollars | None = None
    output: Dollars | None = None
    cache_read: Dollars | None = None
    cache_write: Dollars | None = None
    cache_write_1h: Dollars | None = None
    input_audio: Dollars | None = None
    output_audio: Dollars | None = None
    input_image: Dollars | None = None
    output_image: Dollars | None = None
    input_video: Dollars | None = None
    output_video: Dollars | None = None
    cache_read_audio: Dollars | None = None
    cache_read_image: Dollars | None = None
    reasoning: Dollars | None = None
    web_searches: Dollars | None = None
    file_searches: Dollars | None = None
    search_units: Dollars | None = None
    characters: Dollars | None = None
    audio_hours: Dollars | None = None
    requests: Dollars | None = None

    def __post_init__(self) -> None:
        by_unit = (self.search_units, self.characters, self.audio_hours) != (None, None, None)
        if None in (self.input, self.output) and not (by_unit and self.input is self.output):
            raise ValueError("an entry needs both `input` and `output`")
        if self.host and re.search(r"/|^[^:]+:\d+$", self.host):
            raise ValueError(f"host is a name alone, such as api.openai.com, with no scheme or port: {self.host!r}")
        if self.since and self.until and self.until <= self.since:
            raise ValueError("until must be later than since")

    def applies_to(self, host: str | None, model: str, service_tier: str | None) -> bool:
        """A model's rates also cover its dated snapshots, since replies name those."""
        return (
            (_matches(model, self.model) or _matches(SNAPSHOT_DATE.sub("", model), self.model))
            and _matches(host, self.host)
            and _matches(service_tier, self.service_tier)
        )

    def edges(self) -> Edges:
        sizes = set() if self.above_input_tokens is None else {self.above_input_tokens + 1}
        return Edges({midnight(day) for day in (self.since, self.until) if day}, set(), sizes)

    def rate(self, at: int, input_tokens: int) -> Rate | None:
        if (self.since and at < midnight(self.since)) or (self.until and at >= midnight(self.until)):
            return None
        if self.above_input_tokens is not None and input_tokens <= self.above_input_tokens:
            return None
        given = {name: rate for name in RATE_NAMES if (rate := getattr(self, name)) is not None}
        return Rate.of("settings", given, "settings")

    def precedence(self) -> tuple[bool, bool, bool, bool, date, int]:
        """The more specific entry wins, then the later date, then the higher threshold."""
        threshold = -1 if self.above_input_tokens is None else self.above_input_tokens
        named, dated = "*" not in self.model, bool(SNAPSHOT_DATE.search(self.model))
        return named, bool(self.host), bool(self.service_tier), dated, self.since or date.min, threshold


def _matches(name: str | None, pattern: str | None) -> bool:
    if pattern is None:
        return True
    return name is not None and fnmatchcase(name.lower(), pattern.strip().lower().replace("[", "[[]"))
