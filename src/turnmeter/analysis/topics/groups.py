"""Tables with a row for each group."""

from turnmeter.analysis.sums import PREVIEW
from turnmeter.report import Column, Row, Table
from turnmeter.store import Store


def spread(column: str, name: str) -> str:
    """SQL for a figure's largest value, 95th percentile and median. Each is a value that occurred."""
    percentiles = f"quantile_disc({column}, [0.5, 0.95])"
    return f"max({column}) AS max_{name}, {percentiles}[2] AS p95_{name}, {percentiles}[1] AS median_{name}"


def wait_columns(name: str, at_least: str | None = None) -> list[Column]:
    """For what `spread` gives, with the tail first."""
    return [Column(f"{point}_{name}", point, "ms", at_least) for point in ("max", "p95", "median")]


def counted_turns(store: Store) -> str:
    """A nested turn has a row under its own name. In any other group it counts only as part of its outer turn."""
    return "true" if store.grouping.by == "turn" else "parent_turn_id IS NULL"


def group_table(
    store: Store, name: str, title: str, columns: list[Column], rows: list[Row], note: str | None = None
) -> Table:
    """Periods and runs are all shown, in order; other groups keep the order of `rows`."""
    in_time = store.grouping.by in ("day", "hour", "run")
    return Table(
        name,
        title,
        [Column("group_key", store.grouping.name), *columns],
        sorted(rows, key=lambda row: row["group_key"]) if in_time else rows,
        note,
        preview=None if in_time else PREVIEW,
    )
