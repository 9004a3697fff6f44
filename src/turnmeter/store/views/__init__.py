"""The SQL views, one a file. Adding a file adds a view.

`NAME.sql` is a view, and `NAME.table.sql` is computed once per reading and kept. A file may name other views, and
for each event type `stored_TYPE` (every event) and `TYPE_events` (those that pass the filter). It may also use:

    $selected            a call passes the filter
    $in_selected_turns   an event is part of a turn in which something passes the filter
    $in_period           a call is no earlier or later than those of such turns; this only saves reading
    $group_key           the group of a call or a turn
    $join_rates, $cost   see `store.pricing`
"""

from pathlib import Path
from typing import NamedTuple


class View(NamedTuple):
    path: Path
    kept: bool


VIEWS = {
    path.name.partition(".")[0]: View(path, ".table" in path.suffixes) for path in Path(__file__).parent.glob("*.sql")
}
