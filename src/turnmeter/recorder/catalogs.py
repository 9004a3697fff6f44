"""The tool catalogs that this process sends. Each is parsed once, and written once per segment."""

import os

from msgspec import Raw
from msgspec.json import encode
from xxhash import xxh3_64_intdigest

from turnmeter.events import calls as events
from turnmeter.events.calls import DeclaredTool
from turnmeter.recorder.clock import Clock
from turnmeter.recorder.process import new_id
from turnmeter.recorder.recent import Recent
from turnmeter.recorder.writer import Writer
from turnmeter.wire.framing import UNREADABLE
from turnmeter.wire.request import Request
from turnmeter.wire.tools import Tool, read_tools

# Set only by `turnmeter catalog`, the one command that may write tool definitions.
CATALOG_FILE_VARIABLE = "TURNMETER_CATALOG_FILE"
_MAX_CATALOGS = 256


class CatalogDigest:
    """The sizes and fingerprints of a request's tools."""

    def __init__(self, tools: list[Tool] | None) -> None:
        """None for tools that could not be read."""
        in_prompt = [tool.definition for tool in tools or () if not tool.deferred]
        self.count = None if tools is None else len(tools)
        self.chars = sum(map(len, in_prompt))
        self.in_order = xxh3_64_intdigest(b"".join(in_prompt))
        self.in_any_order = xxh3_64_intdigest(b"".join(sorted(in_prompt)))
        self.tools = tuple(
            DeclaredTool(name=t.name, chars=len(t.definition), deferred=t.deferred, built_in=t.built_in)
            for t in tools or ()
        )
        self.id: str | None = None
        self.written_in = -1  # the number of the segment


NO_TOOLS, UNKNOWN_TOOLS = CatalogDigest([]), CatalogDigest(None)


class Catalogs:
    def __init__(self, writer: Writer, clock: Clock) -> None:
        self._writer, self._clock = writer, clock
        self._known: Recent[int, CatalogDigest] = Recent(_MAX_CATALOGS)
        self._dumped: set[tuple[int, str | None]] = set()
        self._dump_path = os.environ.get(CATALOG_FILE_VARIABLE)

    def of(self, request: Request, agent: str | None) -> CatalogDigest:
        if request.unread:
            return UNKNOWN_TOOLS
        fingerprint = request.tools_digest or xxh3_64_intdigest(request.tools)
        if (catalog := self._known.get(fingerprint)) is None:
            try:
                catalog = self._known[fingerprint] = CatalogDigest(read_tools(request.tools))
            except UNREADABLE:  # such as a description cut in the middle of an emoji
                return UNKNOWN_TOOLS
        if self._dump_path and catalog.count and (fingerprint, agent) not in self._dumped:
            self._dumped.add((fingerprint, agent))
            with open(self._dump_path, "ab", buffering=0) as file:
                tools = Raw(bytes(request.tools).replace(b"\n", b" "))
                file.write(encode({"api": request.dialect or request.api, "agent": agent, "tools": tools}) + b"\n")
        return catalog

    def written_id(self, catalog: CatalogDigest) -> str | None:
        if catalog.written_in != self._writer.segment_number:
            catalog.id, catalog.written_in = new_id(), self._writer.segment_number
            event = events.Catalog(started_at=self._clock.timestamp(), catalog_id=catalog.id, tools=catalog.tools)
            self._writer.write(event)
        return catalog.id
