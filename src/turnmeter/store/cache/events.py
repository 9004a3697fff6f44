"""The record with its corrections: an event that was recorded twice counts once, and a call has its amendment."""

from functools import cached_property

from xxhash import xxh3_64_hexdigest

from turnmeter.store import definitions
from turnmeter.store.cache import census
from turnmeter.store.cache.census import CORRECTION
from turnmeter.store.cache.files import Counted, Files
from turnmeter.store.cache.slices import Spans, overlap, within
from turnmeter.store.engine import parquet
from turnmeter.store.record import Record

# The tables of `definitions/1_record`, and the types of event that each reads.
WHOLE_TABLES = {
    "span_duplicates": ("call", "turn", "tool_run"),
    "proxy_duplicates": ("call", "breach"),
    "log_duplicates": ("call", "tool_run"),
    "amendments": ("amendment", "call"),
    "all_hops": ("round_trip", "served"),
    "all_deliveries": ("delivery", "delivery_update"),
}


class Events:
    """Making one takes a census of each source that the manifest does not know."""

    def __init__(self, record: Record, files: Files) -> None:
        self.record = record
        self.sources: dict[str, Counted] = {}
        self._files = files
        self._defined: set[str] = set()
        for source in record.sources:
            self.sources[source.version] = files.manifest.sources.get(source.version) or census.take(
                files, record.scope, source.version, source.tag, record.select(source.tag, [source])
            )
        for name in (*self._duplicates, *(["amendments"] if self.has("amendment") else [])):
            version = self._version(name)
            self.whole(name)
            self.sources[version] = files.manifest.sources.get(version) or census.take(
                files, record.scope, version, CORRECTION, self._corrected_by(name)
            )
        for name in ("all_hops", "all_deliveries"):  # listed, so that their files are kept
            self.sources[self._version(name)] = Counted(name, 0, 0, -1, False, False)

    def has(self, tag: str) -> bool:
        return any(counted.tag == tag and counted.events for counted in self.sources.values())

    def stored(self, tag: str, spans: Spans | None = None) -> str:
        """A query for the events of a type: all of them, or those in some spans of time."""
        sources = [source for source in self.record.sources if source.tag == tag]
        if spans is None:
            return self.record.select(tag, sources)
        minutes = {version: (counted.first_minute, counted.last_minute) for version, counted in self.sources.items()}
        select = self.record.select(tag, [source for source in sources if overlap(spans, *minutes[source.version])])
        return f"SELECT * FROM ({select}) AS stored WHERE {within(spans)}"

    def counted(self, tag: str, spans: Spans | None = None) -> str:
        """The same, less those that tell of what another event tells of too."""
        select = self.stored(tag, spans)
        for name in self._duplicates:
            if tag in WHOLE_TABLES[name]:
                select = f"SELECT e.* FROM ({select}) AS e ANTI JOIN {name} AS d ON d.event_id = e.event_id"
        return select

    def amended_calls(self, spans: Spans | None = None) -> str:
        if not self.has("amendment"):
            return self.counted("call", spans)
        amended = definitions.record("amended_calls")["amended_calls"].select
        return f"""
            WITH call_events AS ({self.counted("call", spans)})
            SELECT * FROM ({amended}) AS amended WHERE {"true" if spans is None else within(spans)}
        """

    def whole(self, name: str) -> str:
        """Define one of `WHOLE_TABLES`. It is computed again when any of its sources has changed."""
        if name not in self._defined:
            file, scope = f"{self._version(name)}.{name}", self.record.scope
            if self.record.is_remote:
                self.define_stored(*WHOLE_TABLES[name])
                scope.define_all(definitions.record(name))
            else:
                if not self._files.has(file):
                    self.define_stored(*WHOLE_TABLES[name])
                    steps, needed = scope.child(), definitions.record(name)
                    select = needed.pop(name).select
                    steps.define_all(needed)
                    self._files.write_rows(file, steps.local(select))
                    steps.drop()
                scope.define(name, f"SELECT * FROM {parquet([self._files.path(file)])}")
            self._defined.add(name)
        return name

    def define_stored(self, *tags: str) -> None:
        for tag in set(tags) - self._defined:
            self.record.scope.define(f"stored_{tag}", self.stored(tag))
            self._defined.add(tag)

    @cached_property
    def _duplicates(self) -> list[str]:
        found = self.sources.values()
        calls, logged = sum(each.events for each in found if each.tag == "call"), sum(each.logged for each in found)
        return [
            *(["span_duplicates"] if any(each.has_spans for each in found) else []),
            *(["proxy_duplicates"] if any(each.has_proxied for each in found) else []),
            *(["log_duplicates"] if 0 < logged < calls else []),
        ]

    def _version(self, name: str) -> str:
        inputs = sorted(source.version for source in self.record.sources if source.tag in WHOLE_TABLES[name])
        return xxh3_64_hexdigest(" ".join([self._files.manifest.code, name, *inputs]).encode())

    def _corrected_by(self, name: str) -> str:
        """When the events began that a table changes, and an id for each change."""
        if name == "amendments":
            return "SELECT call_s AS started_s, concat(event_id, call_event_id) AS event_id FROM amendments"
        self.define_stored(*WHOLE_TABLES[name])
        events = " UNION ALL ".join(f"SELECT started_s, event_id FROM stored_{tag}" for tag in WHOLE_TABLES[name])
        return f"SELECT * FROM ({events}) AS events WHERE event_id IN (SELECT event_id FROM {name})"
