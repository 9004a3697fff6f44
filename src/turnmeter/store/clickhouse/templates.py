"""Translations are kept beside the cache, since translating a build takes longer than running it on new events."""

import re
from collections.abc import Callable, Mapping

from xxhash import xxh3_128_hexdigest

Columns = tuple[tuple[str, str], ...]  # names and types

LARGEST_INTEGER = 2**31 - 1  # a larger literal has no type in common with Float64

_MOST_KEPT = 400
_STAND_IN = "1987654"  # with three more digits
# Bounds of time and numbers of slices, which differ from one build to the next. Strings are passed over.
_VARYING = re.compile(r"'[^']*'|(?:(?<=>= )|(?<=< )|(?<=THEN ))(\d+)(?![\w.])")


def translate(
    sql: str, columns: Mapping[str, Columns], relation: Callable[[str], str], fetched: bool, kept: dict[str, str]
) -> str:
    """`columns` has DuckDB's types for each view, and `relation` gives what stands for a view after FROM."""
    numbers: list[int] = []

    def stand_in(found: re.Match[str]) -> str:
        if found[1] is None or len(numbers) == 1000 or _STAND_IN in sql:
            return found[0]
        numbers.append(int(found[1]))
        return f"{_STAND_IN}{len(numbers) - 1:03}"

    def filled(found: re.Match[str]) -> str:
        if found[1]:
            return relation(found[1])
        number = numbers[int(found[2])] if numbers else int(found[0])
        return f"{number}.0" if number > LARGEST_INTEGER else str(number)

    shape = _VARYING.sub(stand_in, sql)
    mentioned = {name: columns[name] for name in sorted(columns.keys() & re.findall(r"\w+", sql.lower()))}
    key = xxh3_128_hexdigest(repr((shape, mentioned, fetched)).encode())
    if (found := kept.pop(key, None)) is None:
        from turnmeter.store.clickhouse.translation import template

        found = template(shape, mentioned, fetched)
    kept[key] = found  # as the latest to be used
    if len(kept) > _MOST_KEPT:
        del kept[next(iter(kept))]
    return re.sub(f"\0(\\w+)\0|{_STAND_IN}(\\d{{3}})", filled, found)
