"""The SQL views, one a file. Adding a file adds a view.

`NAME.sql` is a view, and `NAME.table.sql` is computed once per reading and kept. A file may name other views, and
for each event type `stored_TYPE` (every event) and `TYPE_events` (those that pass the filter). It may also use:

    $selected            a call passes the filter
    $in_selected_turns   an event is part of a turn in which something passes the filter
    $in_period           a call is no earlier or later than those of such turns; this only saves reading
    $group_key           the group of a call or a turn
    $NAME                the text of `NAME.part.sql`

A query that most stores have no use for is not even planned, if its file has this form:

    IF ANY FROM stored_call WHERE ... THEN
    the query
    OTHERWISE a short one that gives the same, where there is no such row
"""

import re
from pathlib import Path
from string import Template
from typing import NamedTuple

from turnmeter.billing import sql as billing

_CONDITIONAL = re.compile(r"\s*IF ANY FROM (.*?) THEN\n(.*)\nOTHERWISE\s(.*)", re.DOTALL)


class View(NamedTuple):
    sql: Template
    kept: bool


def _text(path: Path) -> str:
    return re.sub(r"--.*", "", path.read_text())


def _read(path: Path) -> View:
    return View(Template(Template(_text(path)).safe_substitute(_PARTS)), ".table" in path.suffixes)


def branches(sql: str) -> tuple[str, ...] | None:
    """The condition and the two queries, if the file has them."""
    found = _CONDITIONAL.fullmatch(sql)
    return found.groups() if found else None


_FILES = {path.name.partition(".")[0]: path for path in Path(__file__).parent.glob("*.sql")}
_PARTS = {name: _text(path) for name, path in _FILES.items() if ".part" in path.suffixes}
VIEWS = {name: _read(path) for name, path in _FILES.items() if name not in _PARTS}
_CALLS = "(SELECT * FROM amended_calls WHERE $in_period)"
VIEWS["billed_models"] = View(Template(billing.billed_models(_CALLS)), kept=False)
VIEWS["billed_calls"] = View(Template(billing.priced(_CALLS)), kept=False)
