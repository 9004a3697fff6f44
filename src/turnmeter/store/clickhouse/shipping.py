"""Sends the data directory to ClickHouse.

Sending an event twice is harmless, so a batch is sent first and noted afterwards, and any step may be the last.
The notes are kept in the database that they describe: a position for each file, by a name that no other file has.
"""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from xxhash import xxh3_128_hexdigest

from turnmeter.errors import TurnmeterError
from turnmeter.events.base import Event
from turnmeter.events.lines import decode_line
from turnmeter.locks import locked
from turnmeter.segments import segment_directory
from turnmeter.store import opening, parts, schema
from turnmeter.store.clickhouse import tables
from turnmeter.store.clickhouse.address import Address
from turnmeter.store.clickhouse.server import Server, ServerError, session
from turnmeter.store.engine import Engine, connect, file_list
from turnmeter.store.lines import Segment, segments
from turnmeter.store.snapshot import explained
from turnmeter.store.sql import literal
from turnmeter.store.staging import stage

_BATCH_ROWS = 250_000
_BATCH_BYTES = 32 * 2**20
_FOOTER_BYTES = 2**16
_SOURCES_PER_QUERY = 2000
_LONGEST_WAIT_S = 60
# An answer then means that the batch is stored, even if the server remembers one like it, whose rows may be deleted.
_SETTINGS: dict[str, str | int] = {"wait_for_async_insert": 1, "insert_deduplicate": 0, "deduplicate_insert": "disable"}


class _Source(NamedTuple):
    name: str
    # From a position, sends batch after batch, and gives the events and the new position of each.
    send: Callable[[int], Iterator[tuple[int, int]]]


def ship(address: Address, root: Path) -> int:
    """Send what ClickHouse may not have yet, and count the events sent."""
    if not segment_directory(root).is_dir():
        raise TurnmeterError(f"There is no recorded data in {root}.")
    with explained(), session(address, _SETTINGS) as server, connect() as engine:
        tables.create(server)
        opening.pack(engine, root)
        with locked(root, shared=True, wait=True):
            shipper = _Shipper(server, engine)
            # Parts are listed after segments are read, so a segment that is packed meanwhile is found in its part.
            sent = shipper.ship([shipper.segment(segment) for segment in segments(root)])
            return sent + shipper.ship(
                [shipper.part(tag, each) for tag in schema.TYPES for each in parts.live(root, tag)]
            )


def follow(address: Address, root: Path, every_s: float) -> Iterator[int | ServerError]:
    """Ship for ever, and give each round's count or failure. The wait doubles while ClickHouse is away."""
    wait_s = every_s
    while True:
        try:
            yield ship(address, root) if segment_directory(root).is_dir() else 0
            wait_s = every_s
        except ServerError as error:
            yield error
            wait_s = max(every_s, min(wait_s * 2, _LONGEST_WAIT_S))
        time.sleep(wait_s)


class _Shipper:
    def __init__(self, server: Server, engine: Engine) -> None:
        self._server = server
        self._engine = engine

    def ship(self, sources: list[_Source]) -> int:
        shipments, sent = self._server.table(tables.SHIPMENTS), 0
        remaining = iter(sources)
        while some := list(islice(remaining, _SOURCES_PER_QUERY)):
            names = literal(tuple(source.name for source in some))
            noted = self._server.rows(
                f"SELECT source, max(position) FROM {shipments} WHERE source IN {names} GROUP BY 1"
            )
            positions = dict(noted)
            for source in some:
                for count, position in source.send(positions.get(source.name, 0)):
                    self._server.execute(f"INSERT INTO {shipments} SELECT '{source.name}', {position}")
                    sent += count
        return sent

    def segment(self, segment: Segment) -> _Source:
        """A closed one is met only where it could not be packed."""
        name = xxh3_128_hexdigest(os.fsencode(segment.path.name) + bytes(segment.closed))
        return _Source(name, partial(self._send_closed if segment.closed else self._send_open, segment))

    def part(self, tag: str, part: parts.Part) -> _Source:
        """Pruning frees a part's number for other events, so it is known by its end, which has its ids and sizes."""
        with part.path.open("rb") as file:
            file.seek(max(part.path.stat().st_size - _FOOTER_BYTES, 0))
            return _Source(xxh3_128_hexdigest(file.read()), partial(self._send_part, tag, part.path))

    def _send_open(self, segment: Segment, offset: int) -> Iterator[tuple[int, int]]:
        """Whole lines only. A damaged one is accounted for when the segment closes."""
        try:
            file = segment.path.open("rb")
        except FileNotFoundError:  # packed since it was listed
            return
        with file:
            size = os.fstat(file.fileno()).st_size  # or a busy writer would never let us finish
            while offset < size:
                file.seek(offset)
                if not (lines := [line for line in file.readlines(_BATCH_BYTES) if line.endswith(b"\n")]):
                    return
                offset += sum(map(len, lines))
                yield self._send_events(filter(None, map(decode_line, lines))), offset

    def _send_closed(self, segment: Segment, done: int) -> Iterator[tuple[int, int]]:
        if not done:
            yield self._send_events(segment.events()), 1

    def _send_part(self, tag: str, path: Path, start: int) -> Iterator[tuple[int, int]]:
        file = f"read_parquet({file_list([path])}, file_row_number = true, hive_partitioning = false)"
        [(rows,)] = self._engine.execute(f"SELECT count(*) FROM {file}")
        for first in range(start, rows, _BATCH_ROWS):
            end = min(first + _BATCH_ROWS, rows)
            yield self._send(tag, f"SELECT * FROM {file} WHERE file_row_number BETWEEN {first} AND {end - 1}"), end

    def _send_events(self, events: Iterable[Event]) -> int:
        return sum(self._send(staged.tag, staged.select_new([])) for staged in stage(events, self._engine.scratch))

    def _send(self, tag: str, select: str) -> int:
        columns, batch = list(tables.columns(tag)), self._engine.scratch / "batch.parquet"
        cells = ", ".join(f'{column.source} AS "{column.name}"' for column in columns)
        [(rows,)] = self._engine.execute(
            f"COPY (SELECT {cells} FROM ({schema.select(tag, [f'({select})'])})) TO {literal(str(batch))}"
            " (FORMAT parquet, COMPRESSION zstd, COMPRESSION_LEVEL 1)"
        )
        self._server.upload(tables.table_name(tag), [column.name for column in columns], batch)
        return int(rows)
