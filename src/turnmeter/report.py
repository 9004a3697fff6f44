"""What analyses return and renderers print: findings first, then tables."""

from typing import Any, Literal

from msgspec import Struct

Row = dict[str, Any]
Unit = Literal["text", "count", "number", "usd", "ms", "share", "chars", "time"]


class Column(Struct, frozen=True):
    key: str
    label: str
    unit: Unit = "text"
    at_least: str | None = None  # the row key that is truthy where this figure is only a lower bound


class Table(Struct):
    """Rows may hold more keys than there are columns: JSON has them all. None is unknown, never zero."""

    name: str
    title: str
    columns: list[Column]
    rows: list[Row]
    note: str | None = None  # how the figures are known, if they are not plainly measured


class Finding(Struct, kw_only=True):
    rule: str  # stable, for scripts and docs
    title: str
    evidence: str
    fix: str
    cost_usd: float | None = None
    time_ms: float | None = None
    turn_ids: list[str] = []


class Report(Struct, kw_only=True):
    title: str
    findings: list[Finding] = []
    tables: list[Table] = []
    notes: list[str] = []
