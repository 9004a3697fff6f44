"""The selected data, out of the store. An export of nothing is an error, and replaces no file."""

import shutil
from pathlib import Path
from typing import BinaryIO

from turnmeter.errors import TurnmeterError
from turnmeter.otlp.sending import Endpoint
from turnmeter.store.export_spans import Spans
from turnmeter.store.export_tables import replacing, write_table
from turnmeter.store.filter import Filter
from turnmeter.store.scratch import scratch_directory
from turnmeter.store.snapshot import Store, explained


def to_endpoint(url: str, filter: Filter, clickhouse: str | None = None) -> int:
    endpoint = Endpoint(url)
    with explained(), scratch_directory() as scratch:
        with Store.open(filter, clickhouse=clickhouse) as store:
            store.warn_of_damage()
            spans = Spans(store, scratch)
        spans.send(endpoint)
        return _some(spans.count, "spans", filter)


def to_file(path: Path, format: str, table: str, filter: Filter, clickhouse: str | None = None) -> int:
    """`format` is `otlp`, which holds every kind of span, or one for the rows of `table`."""
    with explained(), replacing(path) as draft, Store.open(filter, clickhouse=clickhouse) as store:
        store.warn_of_damage()
        if format != "otlp":
            return _some(write_table(store, table, format, draft), table, filter)
        spans = Spans(store, draft.parent)
        spans.write(draft)
        return _some(spans.count, "spans", filter)


def to_stream(stream: BinaryIO, format: str, table: str, filter: Filter, clickhouse: str | None = None) -> int:
    with explained(), scratch_directory() as scratch:
        count = to_file(path := scratch / "export", format, table, filter, clickhouse)
        with path.open("rb") as file:
            shutil.copyfileobj(file, stream)
        return count


def _some(count: int, what: str, filter: Filter) -> int:
    if not count:
        advice = "Nothing passes these filters." if filter else "Record some with `turnmeter run`."
        advice += "" if what == "spans" else " --table chooses another view."
        raise TurnmeterError(f"There are no {what} to export. {advice}")
    return count
