"""Every table and view, as plain SQL for DuckDB. Each statement is `CREATE TABLE|VIEW name AS query;`.

    1_record   What needs all events of a kind at once. A file makes the table of its own name.
    2_facts    Calls, turns and incidents, from the `loaded_*` events of some slices. The files run in order.
    3_rollups  Sums of `selected_calls` and `selected_turns` by slice, which add up across slices.
    4_views    What a reading may ask for besides. Each is made when a query first names it.

No file holds a filter. docs/architecture.md says how to add to them, and docs/guides/clickhouse.md which SQL they
may use.
"""

import re
from pathlib import Path
from typing import NamedTuple

_STATEMENT = re.compile(r"CREATE (TABLE|VIEW) (\w+) AS\n(.*?);$", re.DOTALL | re.MULTILINE)


class Definition(NamedTuple):
    select: str
    materialised: bool = False


def _read(pattern: str) -> dict[str, Definition]:
    text = "".join(path.read_text("utf-8") for path in sorted(Path(__file__).parent.glob(pattern)))
    found = _STATEMENT.findall(re.sub(r" *--.*\n", "", text))
    return {name: Definition(select, kind == "TABLE") for kind, name, select in found}


def record(name: str) -> dict[str, Definition]:
    return _read(f"1_record/{name}.sql")


def facts() -> dict[str, Definition]:
    return _read("2_facts/*.sql")


ROLLUPS = _read("3_rollups/*.sql")
VIEWS = _read("4_views/*.sql")
# The facts that the cache keeps: a row for every call or turn, and then the few that are kept beside the roll-ups.
ROW_FACTS = ("call_facts", "turn_facts")
INCIDENTS = ("compactions", "retry_stacks", "mute_results", "unasked_runs", "breaches")
