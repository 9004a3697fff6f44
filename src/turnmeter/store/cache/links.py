"""In which minutes each turn and conversation has events. `definitions/1_record/links.sql` works it out."""

from functools import cached_property

from turnmeter.store import definitions
from turnmeter.store.cache.census import SLICED
from turnmeter.store.cache.events import Events
from turnmeter.store.cache.files import Files
from turnmeter.store.cache.slices import ALL_TIME, Spans, within
from turnmeter.store.scope import Scope


class Links:
    """`changed` is the minutes whose stored links no longer hold."""

    def __init__(self, events: Events, files: Files, changed: Spans) -> None:
        self._events, self._files, self._changed = events, files, changed

    @cached_property
    def table(self) -> str:
        """Those that were replaced are in it too, but are not `current`: an event that went bears on others as well."""
        scope, slices = self._events.record.scope, self._files.manifest.slices
        if self._events.record.is_remote or not slices:
            scope.define("links", f"SELECT *, true AS current FROM ({self._from_events(None)}) AS found", True)
        elif not self._changed:
            scope.define("links", f"SELECT minute, key, true AS current FROM ({self._files.rows('links', slices)})")
        else:
            scope.define("new_links", self._from_events(self._changed), materialised=True)
            current = f"NOT ({within(self._changed, 'minute', 1)}) AS current"
            stored = f"SELECT minute, key, {current} FROM ({self._files.rows('links', slices)})"
            scope.define("links", f"{stored} UNION ALL SELECT *, true FROM new_links")
        return "links"

    def current(self, spans: Spans) -> str:
        """A query for those of some minutes."""
        if spans == ALL_TIME:
            return self._from_events(spans)
        return f"SELECT minute, key FROM {self.table} WHERE current AND {within(spans, 'minute', 1)}"

    def minutes_of(self, scope: Scope, keys: str) -> list[int]:
        """Of the keys that a query gives. A key is the hash of an id."""
        found = scope.fetch(f"SELECT DISTINCT minute FROM {self.table} WHERE key IN ({keys})")
        return [int(row["minute"]) for row in found.rows]

    def _from_events(self, spans: Spans | None) -> str:
        events = ", ".join(f"stored_{tag} AS ({self._events.stored(tag, spans)})" for tag in SLICED)
        return f"WITH {events} SELECT * FROM ({definitions.record('links')['links'].select}) AS found"
