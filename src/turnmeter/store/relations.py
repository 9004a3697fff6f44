"""What a query may read from, and what each of those reads in turn."""

import re
from functools import cache

from turnmeter.store import schema
from turnmeter.store.views import VIEWS

STORED = {f"stored_{tag}": tag for tag in schema.TYPES}
FILTERED = {f"{tag}_events": tag for tag in schema.TYPES}
RELATIONS = {*VIEWS, *STORED, *FILTERED, "rates"}

_READ_FROM = re.compile(r"'[^']*'|\b(?:FROM|JOIN)\s+(\w+)", re.IGNORECASE)  # strings are passed over


def read_by(sql: str) -> list[str]:
    return [name for name in _READ_FROM.findall(sql) if name in RELATIONS]


@cache
def fragments_under(name: str) -> frozenset[str]:
    """The `$names` in a relation and in all that it reads."""
    if name in STORED:
        return frozenset()
    if name in FILTERED:
        return frozenset(["selected"])
    if name == "rates":
        return fragments_under("billed_models")
    sql = VIEWS[name].sql
    return frozenset(sql.get_identifiers()).union(*map(fragments_under, read_by(sql.template)))
