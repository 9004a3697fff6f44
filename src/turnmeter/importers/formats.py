"""What is known of one program's logs, and how their files are read."""

from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path
from typing import NamedTuple, TypeVar

from turnmeter.importers.playback import Playback
from turnmeter.wire.framing import UNREADABLE

T = TypeVar("T")

_BUFFER_BYTES = 2**18
_LATEST_S = 1e10


class Log(NamedTuple):
    path: Path
    name: str
    parent: str | None = None  # the name of the log that it was started or copied from, and so is read with


class Format(NamedTuple):
    program: str
    identify: Callable[[Path, bytes], Log | None]  # from a file's first bytes
    play: Callable[[list[Log], Playback], None]  # parents come first


def read_lines(path: Path, decode: Callable[[bytes], T], playback: Playback) -> Iterator[T]:
    with path.open("rb", _BUFFER_BYTES) as lines:
        for line in lines:
            try:
                yield decode(line)
            except UNREADABLE:
                playback.damaged += not line.isspace()


def read_document(path: Path, decode: Callable[[bytes], T], playback: Playback) -> Iterator[T]:
    """Nothing, if it is broken, as it is while its program writes it again."""
    try:
        yield decode(path.read_bytes())
    except UNREADABLE:
        playback.damaged += 1


def seconds(time: datetime | float | None) -> float | None:
    """A time that cannot be true, such as zero or one in milliseconds, is unknown."""
    if isinstance(time, datetime):
        time = time.timestamp() if 1970 < time.year < 9999 else None
    return time if time and 0 < time < _LATEST_S else None
