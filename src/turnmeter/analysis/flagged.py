"""Turns that a rule has picked out."""

from typing import NamedTuple

from turnmeter.report import Row
from turnmeter.store import Store

EXAMPLES = 5
MOST_MARKED = 200


class Flagged(NamedTuple):
    turns: int
    cost_usd: float | None
    cost_missing: bool
    worst: Row
    marked: list[str]  # for a chart, the worst first

    @property
    def turn_ids(self) -> list[str]:
        return self.marked[:EXAMPLES]


def flagged(store: Store, select: str, worst_by: str) -> Flagged | None:
    """Sum up the turns that `select` gives. Where a turn and one nested in it are both there, the inner one counts."""
    rows = store.query(f"""
        WITH picked AS ({select})
        SELECT
            *, count(*) OVER () AS flagged_turns, round(sum(cost_usd) OVER (), 9) AS flagged_usd,
            count(CASE WHEN cost_missing THEN 1 END) OVER () AS flagged_missing
        FROM picked
        WHERE turn_id NOT IN (SELECT parent_turn_id FROM picked WHERE parent_turn_id IS NOT NULL)
        ORDER BY {worst_by} DESC NULLS LAST, turn_id
        LIMIT {MOST_MARKED}
    """)
    if not rows:
        return None
    worst, turn_ids = rows[0], [row["turn_id"] for row in rows]
    return Flagged(worst["flagged_turns"], worst["flagged_usd"], bool(worst["flagged_missing"]), worst, turn_ids)


def example(row: Row) -> list[str]:
    return [row["example_turn_id"]] if row["example_turn_id"] else []
