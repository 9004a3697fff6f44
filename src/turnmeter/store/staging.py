"""Events on their way into DuckDB: sorted by type into scratch files, each event once."""

import math
import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import msgspec
from xxhash import xxh3_128_hexdigest

from turnmeter.events.base import Event
from turnmeter.store import parts, schema
from turnmeter.store.engine import file_list
from turnmeter.store.sql import literal

_AT_ONCE = 500
_encoder = msgspec.json.Encoder()


@dataclass
class Staged:
    tag: str
    path: Path
    file: BinaryIO
    earliest_s: float = math.inf
    latest_s: float = -math.inf

    def add(self, events: list[Event]) -> None:
        times = [event.started_at for event in events]
        self.earliest_s, self.latest_s = min(self.earliest_s, *times), max(self.latest_s, *times)
        self.file.write(_encoder.encode_lines(events))

    def select_new(self, stored: list[parts.Part]) -> str:
        """The staged events that no part holds yet."""
        columns = ", ".join(f"{literal(name)}: {literal(kind)}" for name, kind in schema.columns(self.tag).items())
        options = (
            f"format = 'newline_delimited', columns = {{{columns}}}, ignore_errors = true, hive_partitioning = false"
        )
        staged = f"SELECT * FROM read_json({file_list([self.path])}, {options}) AS staged"
        if not stored:
            return staged
        period = f"started_at BETWEEN {literal(self.earliest_s)} AND {literal(self.latest_s)}"
        return f"{staged} ANTI JOIN (SELECT event_id FROM {parts.relation(stored)} WHERE {period}) USING (event_id)"


def stage(events: Iterable[Event], scratch: Path) -> list[Staged]:
    by_type: dict[type[Event], Staged] = {}
    seen: set[str] = set()
    remaining = iter(events)
    with ExitStack() as files:
        while some := list(islice(remaining, _AT_ONCE)):
            new: defaultdict[type[Event], list[Event]] = defaultdict(list)
            for event in some:
                if not event.event_id:
                    event.event_id = xxh3_128_hexdigest(_encoder.encode(event))
                if event.event_id not in seen:
                    seen.add(event.event_id)
                    new[type(event)].append(event)
            for kind, alike in new.items():
                if kind not in by_type:
                    path = scratch / f"{(tag := str(kind.__struct_config__.tag))}.{os.urandom(6).hex()}.jsonl"
                    by_type[kind] = Staged(tag, path, files.enter_context(path.open("wb")))
                by_type[kind].add(alike)
    return list(by_type.values())
