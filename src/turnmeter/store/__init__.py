"""Recorded events as SQL views: segments, packing to Parquet, prices, filters and import."""

from turnmeter.store.filter import Filter, Grouping
from turnmeter.store.snapshot import Store

__all__ = ["Filter", "Grouping", "Store"]
