"""The selected events as OTLP spans, for a file or an endpoint."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from turnmeter.errors import TurnmeterError
from turnmeter.events.calls import Amendment, Call
from turnmeter.events.turns import ToolRun, Turn
from turnmeter.otlp import options
from turnmeter.otlp.outgoing import SPANS_PER_REQUEST, Span, request_of, span_of
from turnmeter.otlp.sending import Endpoint
from turnmeter.report import counted
from turnmeter.segments import encode_line
from turnmeter.store import schema
from turnmeter.store.export_tables import copy
from turnmeter.store.snapshot import Store

# A turn that is inferred, was killed or still runs has no event. It gets a span for its calls to hang from.
_UNENDED = """
    SELECT
        turns.turn_id, turn_name, run_id, agent, labels, epoch(started_at) AS started_at, duration_ms,
        members.trace_id, members.outer_turn_ids
    FROM turns JOIN (
        SELECT turn_id, min(trace_id) AS trace_id, min(outer_turn_ids) AS outer_turn_ids
        FROM call_events WHERE span_id IS NULL AND parent_span_id IS NULL GROUP BY turn_id
    ) AS members ON members.turn_id = turns.turn_id
    WHERE NOT ended
"""
# The events that the public views do not stand for, and where those that are not simply filtered come from.
_OTHERS = {tag: kind for tag, kind in schema.TYPES.items() if kind not in (Turn, Call, Amendment, ToolRun)}
_SOURCES = {
    "catalog": "stored_catalog WHERE catalog_id IN (SELECT catalog_id FROM call_events)",
    "delivery_update": "stored_delivery_update WHERE delivery_id IN (SELECT delivery_id FROM delivery_events)",
    "gap": "gap_events WHERE reason <> 'empty_run'",
}


class Spans:
    """Read out of the store at once, so that a slow endpoint keeps no lock on it."""

    def __init__(self, store: Store, scratch: Path) -> None:
        selects = {
            "turns": f"SELECT {_fields('turn')} FROM stored_turn WHERE turn_id IN (SELECT turn_id FROM turns)",
            "unended": _UNENDED,
            "calls": f"SELECT {_fields('call')}, cost_usd FROM calls",
            "tool_runs": f"SELECT {_fields('tool_run')} FROM tool_runs",
        }
        selects |= {tag: f"SELECT {_fields(tag)} FROM {_SOURCES.get(tag, f'{tag}_events')}" for tag in _OTHERS}
        self._scratch = scratch
        self.count = sum(copy(store, select, "jsonl", scratch / name) for name, select in selects.items())

    def write(self, path: Path) -> None:
        """One request a line, as a collector's file exporter writes them."""
        with path.open("wb") as file:
            file.writelines(request + b"\n" for request, _ in self._requests())

    def send(self, endpoint: Endpoint) -> None:
        sent = rejected = 0
        for request, count in self._requests():
            try:
                rejected += endpoint.send(request).rejected_spans
            except TurnmeterError as error:
                raise TurnmeterError(f"{error} {sent:,} of {counted(self.count, 'span')} had been sent.") from None
            sent += count
        if rejected:
            raise TurnmeterError(f"{endpoint.name} rejected {rejected:,} of {counted(self.count, 'span')}.")

    def _requests(self) -> Iterator[tuple[bytes, int]]:
        resource, spans = options.resource(options.configured()), self._spans()
        while batch := list(islice(spans, SPANS_PER_REQUEST)):
            yield request_of(batch, resource), len(batch)

    def _spans(self) -> Iterator[Span]:
        for row in self._rows("turns"):
            yield span_of(msgspec.convert(row, Turn))
        for row in self._rows("unended"):
            yield span_of(msgspec.convert(row, Turn), {"event": ""})
        for row in self._rows("calls"):
            more = {"turnmeter.cost_usd": row.get("cost_usd")}
            if "source" not in row:  # a background response that was only polled is stored as an amendment
                more["event"] = encode_line(msgspec.convert(row, Amendment))[:-1].decode()
            yield span_of(msgspec.convert(row, Call), more, inferred_turns=True)
        for row in self._rows("tool_runs"):
            yield span_of(msgspec.convert(row, ToolRun), inferred_turns=True)
        for tag, kind in _OTHERS.items():
            for row in self._rows(tag):
                yield span_of(msgspec.convert(row, kind), inferred_turns=True)

    def _rows(self, name: str) -> Iterator[dict[str, Any]]:
        with (self._scratch / name).open("rb") as lines:
            for line in lines:
                yield _without_nulls(msgspec.json.decode(line))


def _fields(tag: str) -> str:
    return ", ".join("started_s AS started_at" if name == "started_at" else f'"{name}"' for name in schema.columns(tag))


def _without_nulls(value: Any) -> Any:
    """Where a line left a field at its default, SQL has NULL."""
    if isinstance(value, list):
        return [_without_nulls(item) if isinstance(item, dict) else item for item in value]
    return {
        key: _without_nulls(inner) if type(inner) in (dict, list) else inner
        for key, inner in value.items()
        if inner is not None
    }
