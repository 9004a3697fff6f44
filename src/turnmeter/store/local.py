"""The record in a data directory: its Parquet parts, and the segments that are not packed yet."""

from collections.abc import Collection, Sequence
from itertools import chain
from pathlib import Path

from xxhash import xxh3_64_hexdigest

from turnmeter.store import parts, schema
from turnmeter.store.engine import Engine, parquet
from turnmeter.store.lines import segments
from turnmeter.store.record import Source
from turnmeter.store.scope import Scope
from turnmeter.store.staging import stage


class LocalRecord:
    """Needs a shared lock on the directory for as long as it is read."""

    is_remote = False

    def __init__(self, engine: Engine, root: Path, damaged: Collection[Path] = ()) -> None:
        self.place = str(root)
        self.scope = Scope(engine)
        self.sources: list[Source] = []
        self._paths: dict[str, Path] = {}
        # Segments are read before parts are listed, so one that is packed meanwhile is found in its part.
        pending = stage(chain.from_iterable(segment.events() for segment in segments(root)), engine.scratch)
        stored = {tag: [part for part in parts.live(root, tag) if part.path not in damaged] for tag in schema.TYPES}
        for tag, found in stored.items():
            for part in found:
                self._paths[version := parts.version(part)] = part.path
                self.sources.append(Source(version, tag, parquet([part.path])))
        for staged in pending:
            beside = " ".join(source.version for source in self.sources if source.tag == staged.tag)
            version = xxh3_64_hexdigest(staged.path.read_bytes() + beside.encode())
            self.sources.append(Source(version, staged.tag, self.scope.copy(staged.select_new(stored[staged.tag]))))

    def select(self, tag: str, sources: Sequence[Source]) -> str:
        files = [self._paths[source.version] for source in sources if source.version in self._paths]
        tables = [source.relation for source in sources if source.version not in self._paths]
        return schema.select(tag, [parquet(files, by_name=True), *tables] if files else tables)


def sources(engine: Engine, root: Path) -> dict[str, list[str]]:
    """The relations that hold each type's events, as they were stored."""
    found = LocalRecord(engine, root).sources
    return {tag: [source.relation for source in found if source.tag == tag] for tag in schema.TYPES}
