"""Tables with a row for each group of `--by`."""

from turnmeter.analysis.summary import Summary
from turnmeter.analysis.sums import PREVIEW
from turnmeter.errors import TurnmeterError
from turnmeter.report import Column, Row, Table, listed
from turnmeter.store import Filter, Store
from turnmeter.store.filter import GROUP_SEPARATOR, label

_LABELLED = ("turn", "call", "delivery")


def counted_turns(summary: Summary) -> str:
    """A nested turn has a row under its own name. In any other group it counts only as part of its outer turn."""
    return "true" if "turn" in summary.grouping.keys else "outermost"


def wait_columns(name: str, at_least: str | None = None) -> list[Column]:
    """With the tail first."""
    return [Column(f"{point}_{name}", point, "ms", at_least) for point in ("max", "p95", "median")]


def with_group_key(summary: Summary, events: str) -> str:
    """A query for events other than calls, with their groups. Their model and session are those of their turns."""
    if {"model", "session"} & set(summary.grouping.keys):
        events = f"""(
            SELECT e.* REPLACE (t.session_id AS session_id), t.model AS model
            FROM {events} AS e LEFT JOIN selected_turns AS t ON t.turn_id = e.turn_id
        )"""
    return f"SELECT *, {summary.grouping.expression()} AS group_key FROM {events} AS placed"


def group_table(
    summary: Summary, name: str, title: str, columns: list[Column], rows: list[Row], note: str | None = None
) -> Table:
    """Periods and runs are all shown, in order; other groups keep the order of `rows`."""
    grouping = summary.grouping
    if grouping.is_in_time:
        rows = sorted(rows, key=lambda row: row["group_key"].partition(GROUP_SEPARATOR)[0])
    keys = [f"by_{key}" for key in grouping.keys] if grouping.keys[1:] else ["group_key"]
    if grouping.keys[1:]:
        rows = [
            row
            | dict(zip(keys, row["group_key"].split(GROUP_SEPARATOR, len(keys) - 1), strict=True))
            | {"group_key": row["group_key"].replace(GROUP_SEPARATOR, " / ")}
            for row in rows
        ]
    named = [Column(key, name) for key, name in zip(keys, grouping.names, strict=True)]
    return Table(name, title, [*named, *columns], rows, note, preview=None if grouping.is_in_time else PREVIEW)


def by_group(summary: Summary) -> str:
    return f"by {' and '.join(summary.grouping.names)}"


def check_labels(store: Store, keys: list[str]) -> None:
    """A key that nothing has is most likely a slip."""
    whole, tags = store.where(Filter()), [tag for tag in _LABELLED if store.has(tag)]
    for key in keys if tags else ():
        if not any(whole.any(f"stored_{tag} WHERE {label(key)} IS NOT NULL") for tag in tags):
            found = " UNION ".join(f"SELECT DISTINCT unnest(map_keys(labels)) AS key FROM stored_{tag}" for tag in tags)
            known = sorted(row["key"] for row in whole.query(found))
            advice = f"The labels are {listed(known, 20)}." if known else "No turn has any label."
            raise TurnmeterError(f"No turn has the label {key!r}. {advice}")
