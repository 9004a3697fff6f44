"""Events from files that turnmeter did not put in the data directory, gzipped or not.

To add a format, write a module with `recognises` and `events`, and give it a line in `FORMATS`.
"""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BufferedReader
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

from turnmeter.errors import TurnmeterError
from turnmeter.events.base import Event
from turnmeter.segments import create_directory, data_directory
from turnmeter.store import opening, packing
from turnmeter.store.engine import Engine, connect
from turnmeter.store.imports import deliveries, elevenlabs, logs, otlp
from turnmeter.store.snapshot import explained

_BATCH_EVENTS = 20_000
_HEAD_BYTES = 2**18
_GZIP = b"\x1f\x8b"


class Format(Protocol):
    def recognises(self, head: bytes) -> bool:
        """Whether a file that starts this way is in the format."""

    def events(self, file: BufferedReader | gzip.GzipFile) -> Iterator[Event | None]:
        """None stands for a damaged record. An event's id must be the same each time that it is imported."""


FORMATS: tuple[Format, ...] = (otlp, elevenlabs, deliveries, logs)  # logs takes any file, so it goes last


@dataclass
class Imported:
    found: int = 0
    added: int = 0
    damaged: int = 0


def import_file(file: BufferedReader, root: Path | None = None) -> Imported:
    """Store the file's events, less those that are there already, and close it."""
    # A second buffer waits for a whole head, even from a pipe.
    with explained(), BufferedReader(file, _HEAD_BYTES) as buffered:
        return import_events(events_in(buffered), root)


def events_in(file: "BufferedReader[Any]") -> Iterator[Event | None]:
    try:
        gzipped = (head := file.peek()).startswith(_GZIP)
        if gzipped:
            head = zlib.decompressobj(wbits=31).decompress(head, _HEAD_BYTES)
        format = next(format for format in FORMATS if format.recognises(head))
        yield from format.events(gzip.GzipFile(fileobj=file) if gzipped else file)
    except (EOFError, zlib.error, gzip.BadGzipFile):  # cut short, or damaged
        yield None


def import_events(records: Iterator[Event | None], root: Path | None = None) -> Imported:
    root, counts = root or data_directory(), Imported()

    def counted() -> Iterator[Event]:
        for event in records:
            if event is None:
                counts.damaged += 1
            else:
                counts.found += 1
                yield event

    with explained(), connect() as engine:
        events = counted()
        # Read before locking: a pipe may be slow, and must not hold up other packers.
        while batch := list(islice(events, _BATCH_EVENTS)):
            with adding(engine, root):
                counts.added += packing.add(engine, root, batch)
            batch.clear()  # before the next is read
    return counts


@contextmanager
def adding(engine: Engine, root: Path) -> Iterator[None]:
    create_directory(root)
    opening.pack(engine, root)
    with packing.packing_lock(root, wait=True) as held:
        if not held:
            raise TurnmeterError(f"Cannot lock {root}. Import into a directory on a local disk.")
        packing.pack(engine, root)
        yield
