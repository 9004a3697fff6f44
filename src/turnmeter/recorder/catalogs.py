"""The tool catalogs that this process sends. Each is parsed once, and written once per segment."""

import os
import time

from msgspec import Raw
from msgspec.json import encode
from xxhash import xxh3_64_intdigest

from turnmeter.events.calls import Catalog as CatalogEvent
from turnmeter.events.calls import DeclaredTool
from turnmeter.recorder.process import new_id
from turnmeter.recorder.writer import writer
from turnmeter.wire.request import Request
from turnmeter.wire.tools import read_tools

# Set only by `turnmeter catalog`, the one command that may write tool definitions.
CATALOG_FILE_VARIABLE = "TURNMETER_CATALOG_FILE"
_MAX_CATALOGS = 256


class Catalog:
    def __init__(self, raw: Raw) -> None:
        tools = read_tools(raw)
        in_prompt = [tool.definition for tool in tools if not tool.deferred]
        self.tools = tuple(DeclaredTool(name=t.name, chars=len(t.definition), deferred=t.deferred) for t in tools)
        self.chars = sum(map(len, in_prompt))
        self.in_order = xxh3_64_intdigest(b"".join(in_prompt))
        self.in_any_order = xxh3_64_intdigest(b"".join(sorted(in_prompt)))
        self._id: str | None = None
        self._written_in = -1

    def written_id(self) -> str | None:
        if self._written_in != writer.segment_number:
            self._id, self._written_in = new_id(), writer.segment_number
            writer.write(CatalogEvent(started_at=time.time(), catalog_id=self._id, tools=self.tools))
        return self._id


NO_TOOLS = Catalog(Raw(b"[]"))
_known: dict[int, Catalog] = {}
_dumped: set[tuple[int, str | None]] = set()
_dump_path = os.environ.get(CATALOG_FILE_VARIABLE)


def catalog_of(request: Request, agent: str | None) -> Catalog:
    fingerprint = xxh3_64_intdigest(request.tools)
    catalog = _known.get(fingerprint)
    if catalog is None:
        if len(_known) >= _MAX_CATALOGS:
            _known.clear()
        catalog = _known[fingerprint] = Catalog(request.tools)
    if _dump_path and catalog.tools and (fingerprint, agent) not in _dumped:
        _dumped.add((fingerprint, agent))
        with open(_dump_path, "ab", buffering=0) as file:
            tools = bytes(request.tools).replace(b"\n", b" ")
            file.write(encode({"api": request.dialect or request.api, "agent": agent, "tools": Raw(tools)}) + b"\n")
    return catalog
