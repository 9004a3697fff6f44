"""Prometheus counters that never fall, though the data under them is pruned.

A counter gains what each day's sum has risen by since the last reading, so old days can vanish without hiding new
calls. It is saved, since Prometheus would take a restart at a lower value for a burst of that size.
Prometheus sees no rise in a series' first sample, so a new series stands at zero until it has had time to be scraped.
"""

import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from xxhash import xxh3_64_hexdigest

from turnmeter.analysis.metrics import METRICS, Series, sums_by_day
from turnmeter.errors import TurnmeterError
from turnmeter.segments import create_directory, segment_directory
from turnmeter.server.budget_gauges import budget_gauges
from turnmeter.store import Store
from turnmeter.store.snapshot import place_name

NEW_SERIES_SECONDS = 60  # Prometheus's default interval, and the longest in common use

_log = logging.getLogger("turnmeter")


class _Counter(msgspec.Struct):
    series: Series
    total: float
    last_seen: dict[int, float]
    shown_from_s: float = 0  # while it is new


class Counters:
    def __init__(self, root: Path, clickhouse: str | None = None, clock: Callable[[], float] = time.time) -> None:
        self._clock = clock
        self._root = root
        self._clickhouse = clickhouse
        own = f"-{xxh3_64_hexdigest(place_name(root, clickhouse).encode())}" if clickhouse else ""
        self._path = root / f"counters{own}.json"
        self._counters: list[_Counter] = []
        self._succeeded = False
        self._read_at = 0.0
        with suppress(OSError, msgspec.DecodeError):
            saved = msgspec.json.decode(self._path.read_bytes(), type=list[_Counter])
            self._counters = [counter for counter in saved if counter.series.metric in METRICS]

    def read(self) -> bytes:
        """Bring the counters up to date, if the data can be read, and give them in Prometheus's text format."""
        try:
            self._advance()
            self._succeeded = True
        except Exception as error:
            _log.warning("Metrics stand still, since the data could not be read: %s", error)
            self._succeeded = False
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        totals: dict[str, dict[tuple[str, ...], dict[str, float]]] = {name: {} for name in METRICS}
        for counter in self._counters:
            metric, labels, part = counter.series
            totals[metric].setdefault(labels, {})[part] = 0 if counter.shown_from_s else counter.total
        yield from (_family(name, series) for name, series in totals.items())
        yield from budget_gauges(self._root)
        yield GaugeMetricFamily("turnmeter_read_success", "Whether the last read of the data worked.", self._succeeded)
        yield GaugeMetricFamily("turnmeter_read_timestamp_seconds", "When the data was last read.", self._read_at)

    def _advance(self) -> None:
        now_s = self._clock()
        before = {counter.series: counter for counter in self._counters}
        with Store.open(root=self._root, clickhouse=self._clickhouse) as store:
            sums = sums_by_day(store, before, now_s)
        # If the directory comes back, it must not count again.
        if before and not self._clickhouse and not segment_directory(self._root).is_dir():
            raise TurnmeterError(f"{self._root} is gone")
        counters = []
        # What the very first reading finds is history, and no rise.
        new = _Counter(Series(""), 0, {}, now_s + NEW_SERIES_SECONDS if before else 0)
        for series in sorted({*before, *sums}):
            old, days = before.get(series, new), sums.get(series, {})
            rise = sum(max(value - old.last_seen.get(day, 0), 0) for day, value in days.items())
            shown_from_s = old.shown_from_s if old.shown_from_s > now_s else 0
            counters.append(_Counter(series, round(old.total + rise, 9), days, shown_from_s))
        if counters != self._counters:
            self._counters = counters
            self._save()
        self._read_at = now_s

    def _save(self) -> None:
        draft = self._path.with_suffix(f".{os.getpid()}")
        with suppress(OSError):  # in a read-only directory they last as long as this process
            try:
                if self._clickhouse:  # this machine may have no data of its own
                    create_directory(self._root)
                draft.touch(0o600)
                draft.write_bytes(msgspec.json.encode(self._counters))
                draft.replace(self._path)
            finally:
                draft.unlink(missing_ok=True)


def _family(name: str, series: dict[tuple[str, ...], dict[str, float]]) -> Metric:
    metric = METRICS[name]
    if not metric.bounds:
        counter = CounterMetricFamily(f"turnmeter_{name}", metric.help, labels=metric.labels)
        for labels, parts in series.items():
            counter.add_metric(labels, parts[""])
        return counter
    histogram = HistogramMetricFamily(f"turnmeter_{name}", metric.help, labels=metric.labels)
    for labels, parts in series.items():
        bounds = sorted(parts.keys() - {"sum"}, key=float)
        histogram.add_metric(labels, [(bound, parts[bound]) for bound in bounds], parts["sum"])
    return histogram
