"""Events on their way into DuckDB: sorted by type into scratch files, each event once."""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import msgspec
from xxhash import xxh3_128_hexdigest

from turnmeter.events.base import Event
from turnmeter.store import parts, schema
from turnmeter.store.engine import file_list
from turnmeter.store.sql import literal

_encode = msgspec.json.Encoder().encode


@dataclass
class Staged:
    tag: str
    path: Path
    file: BinaryIO
    earliest_s: float
    latest_s: float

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
    with ExitStack() as files:
        for event in events:
            if not event.event_id:
                event.event_id = xxh3_128_hexdigest(_encode(event))
            if event.event_id in seen:
                continue
            seen.add(event.event_id)
            at = event.started_at
            if (staged := by_type.get(type(event))) is None:
                tag = str(event.__struct_config__.tag)
                path = scratch / f"{tag}.jsonl"
                staged = by_type[type(event)] = Staged(tag, path, files.enter_context(path.open("wb")), at, at)
            elif at > staged.latest_s:
                staged.latest_s = at
            elif at < staged.earliest_s:
                staged.earliest_s = at
            staged.file.write(_encode(event) + b"\n")
    return list(by_type.values())
