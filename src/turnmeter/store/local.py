"""The views, over the data directory, in DuckDB."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from turnmeter.store import parts, schema
from turnmeter.store.compaction import compact_if_possible
from turnmeter.store.engine import Engine, Result
from turnmeter.store.lines import segments
from turnmeter.store.locks import locked
from turnmeter.store.staging import stage


class LocalViews(NamedTuple):
    engine: Engine
    place: str
    selects: dict[str, str]  # for each type of which there are events

    def has(self, tag: str) -> bool:
        return tag in self.selects

    def stored(self, tag: str) -> str:
        return self.selects.get(tag) or schema.select(tag, [])

    def define(self, name: str, select: str, kept: bool) -> None:
        if not kept:
            self.engine.execute(f"CREATE VIEW {name} WITH (DEFER_BINDING) AS {select}")
        elif self.engine.execute(f"CREATE TABLE {name} AS {select}") == [(0,)]:
            # Said this way, the planner drops every join to it.
            self.engine.execute(
                f"ALTER TABLE {name} RENAME TO no_{name}; CREATE VIEW {name} AS SELECT * FROM no_{name} WHERE false"
            )

    def fetch(self, sql: str, limit: int | None = None) -> Result:
        return self.engine.fetch(sql, limit)

    def local(self, select: str) -> str:
        return select

    def afresh(self) -> "LocalViews":
        return self


@contextmanager
def open_views(root: Path, engine: Engine, compact: bool) -> Iterator[LocalViews]:
    if compact:
        compact_if_possible(engine, root)
    with locked(root, shared=True, wait=True):
        selects = {tag: schema.select(tag, found) for tag, found in sources(engine, root).items() if found}
        yield LocalViews(engine, str(root), selects)


def sources(engine: Engine, root: Path) -> dict[str, list[str]]:
    """Segments are read before parts are listed, so one that is compacted meanwhile is found in its part."""
    pending = stage(chain.from_iterable(segment.events() for segment in segments(root)), engine.scratch)
    stored = {tag: parts.live(root, tag) for tag in schema.TYPES}
    relations = {tag: [parts.relation(found)] if found else [] for tag, found in stored.items()}
    for staged in pending:
        engine.execute(f"CREATE TEMP TABLE pending_{staged.tag} AS {staged.select_new(stored[staged.tag])}")
        relations[staged.tag].append(f"pending_{staged.tag}")
    return relations
