"""What earlier imports have read, so that a later one reads and stores only what is new. It holds only numbers."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import NamedTemporaryFile

from msgspec import DecodeError, Struct, msgpack
from xxhash import xxh3_64_intdigest

from turnmeter.events.base import Event
from turnmeter.events.calls import Amendment, Call

_FILE = "imported-logs.msgpack"


class History(Struct):
    programs: dict[int, str | None] = {}  # whose log each version of a file was, if anyone's
    fullness: dict[int, int] = {}  # of each event that was stored, by the hash of its id

    @staticmethod
    def load(root: Path) -> "History":
        """Without one, every log is read again, and the store passes over the events that it has."""
        try:
            return msgpack.decode((root / _FILE).read_bytes(), type=History)
        except (FileNotFoundError, DecodeError):
            return History()

    def save(self, root: Path) -> None:
        with NamedTemporaryFile(dir=root, prefix=".", delete=False) as file:
            file.write(msgpack.encode(self))
        os.replace(file.name, root / _FILE)

    def news(self, events: Iterable[Event]) -> Iterator[Event]:
        """A call that was stored while its reply was still being logged gets an amendment."""
        for event in events:
            key, fullness = xxh3_64_intdigest(event.event_id.encode()), _fullness(event)
            known = self.fullness.get(key)
            if known is None or fullness > known:
                self.fullness[key] = fullness
                yield _amendment(event, fullness) if known is not None and isinstance(event, Call) else event


def _fullness(event: Event) -> int:
    if not isinstance(event, Call):
        return 0
    output_tokens = (event.usage.output_tokens or 0) + 1 if event.usage else 0
    return (output_tokens << 32) + event.reply_chars + len(event.tool_calls) + bool(event.stop_reason)


def _amendment(call: Call, fullness: int) -> Amendment:
    amendment = Amendment(**{name: getattr(call, name) for name in Amendment.__struct_fields__})
    amendment.event_id += f"-{fullness:016x}"  # which sorts the fullest last
    return amendment
