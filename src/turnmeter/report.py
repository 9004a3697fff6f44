"""What analyses return and renderers print: findings first, then tables."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any, Literal

from msgspec import Struct

Row = dict[str, Any]
Unit = Literal["text", "count", "number", "usd", "ms", "share", "chars", "time"]


class Column(Struct, frozen=True):
    key: str
    label: str
    unit: Unit = "text"
    at_least: str | None = None  # the row key that is truthy where this figure is only a lower bound
    absent: str | None = None  # the row key that is truthy where None means "does not apply", not "unknown"


class Table(Struct):
    """Rows may hold more keys than there are columns: JSON has them all. None is unknown, never zero.

    A table with no columns is for JSON alone.
    """

    name: str
    title: str
    columns: list[Column]
    rows: list[Row]
    note: str | None = None  # how the figures are known, if they are not plainly measured
    aside: str | None = None  # the row key that holds remarks to print under the row
    inline: bool = False  # a few short rows, to be set as one line of text
    preview: int | None = None  # how many rows a person is shown; JSON has them all


class Finding(Struct, kw_only=True):
    rule: str  # stable, for scripts and docs
    title: str
    evidence: str
    fix: str
    saving_usd: float | None = None  # how far the bill would have fallen with this fix alone
    margin_usd: float | None = None  # how far that may be out, where it is from a sample
    whatif: str | None = None  # the options with which `turnmeter whatif` replays that
    cost_usd: float | None = None  # of the calls or tokens concerned, which is no saving
    cost_missing: bool = False  # whether that is only a lower bound
    time_ms: float | None = None
    turn_ids: list[str] = []

    def stakes(self) -> list[str]:
        """What to print beside its title."""
        cost = self.cost_usd and figure(self.cost_usd, "usd", at_least=self.cost_missing)
        if self.saving_usd:
            cost = (
                f"{'saves' if self.saving_usd > 0 else 'the fix adds'} {dollars(abs(self.saving_usd), self.margin_usd)}"
            )
        return [text for text in (cost, self.time_ms and figure(self.time_ms, "ms")) if text]


class Report(Struct, kw_only=True):
    title: str
    summary: list[str] = []  # the headline figures, in words
    findings: list[Finding] = []
    tables: list[Table] = []
    notes: list[str] = []
    figures: dict[str, Any] = {}  # for scripts, at the top level of the JSON
    findings_last: bool = False  # a receipt opens with its items


class Dashboard(Struct, kw_only=True):
    """One reading, as pages."""

    pages: dict[str, Report]  # "overview", then one for each topic
    receipts: dict[str, Report] = {}  # by turn id
    sessions: dict[str, Report] = {}  # by session id
    scope: list[str] = []  # the filter, in words


def figure(value: Any, unit: Unit = "count", *, at_least: bool = False) -> str:
    """A value as people read it, the same in a table as in a sentence."""
    if value is None:
        return "unknown"
    return (">=" if at_least else "") + _FORMATS[unit](value)


def dollars(usd: float, margin_usd: float | None) -> str:
    return figure(usd, "usd") + (f" +/- {figure(margin_usd, 'usd')}" if margin_usd else "")


def cell(row: Row, column: Column) -> str:
    value = row.get(column.key)
    if value is None and column.absent and row.get(column.absent):
        return "-"
    return figure(value, column.unit, at_least=bool(column.at_least and row.get(column.at_least)))


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def listed(names: Sequence[str], most: int = 5) -> str:
    shown = [*names[:most], f"{len(names) - most:,} more"] if len(names) > most else list(names)
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list | tuple):
        return ", ".join(map(_text, value))
    return str(value)


def _number(value: float) -> str:
    return f"{value:.2g}" if abs(value) < 0.1 else f"{value:,.2f}".rstrip("0").rstrip(".")


def _usd(value: float) -> str:
    sign, size = "-" if value < 0 else "", abs(value)
    if 0 < size < 0.000001:
        return f"{sign}<$0.000001"
    return f"{sign}${size:,.{2 if size >= 1 else 6 if 0 < size < 0.0001 else 4}f}" if size else "$0"


def _ms(value: float) -> str:
    for unit, ms in (("h", 3_600_000), ("min", 60_000), ("s", 1000)):
        if abs(value) >= (ms if unit == "s" else 2 * ms):
            return f"{value / ms:,.1f} {unit}"
    return f"{value:.{1 if 0 < abs(value) < 10 else 0}f} ms"


def _share(value: float) -> str:
    """Rounding never turns "almost" into all or nothing."""
    return "<1%" if 0 < value < 0.01 else ">99%" if 0.99 < value < 1 else f"{value:.0%}"


def _time(value: datetime | float) -> str:
    moment = value if isinstance(value, datetime) else datetime.fromtimestamp(value, UTC)
    return f"{moment:%Y-%m-%d %H:%M:%S}"


_FORMATS: dict[Unit, Callable[[Any], str]] = {
    "text": _text,
    "count": "{:,.0f}".format,
    "number": _number,
    "usd": _usd,
    "ms": _ms,
    "share": _share,
    "chars": "{:,.0f}".format,
    "time": _time,
}
