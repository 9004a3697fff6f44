"""The view `spend`. The simulator works it out from every selected call, when a query names it."""

import os
from collections.abc import Iterator
from operator import attrgetter

from msgspec.json import Encoder
from msgspec.structs import fields

from turnmeter.simulator import rebuild
from turnmeter.simulator.calls import Call, Recorded
from turnmeter.simulator.spend import spend
from turnmeter.store.engine import file_list
from turnmeter.store.scope import Scope

_KEYS = ("session_id", "turn_id", "agent", "model")
_TYPES = dict.fromkeys((*_KEYS, "origin", "tool"), "VARCHAR") | {"tokens": "DOUBLE", "cost_usd": "DOUBLE"}
_BATCH_CALLS = 50_000

# For a `Call`. One that is known only from a batch's results has no sizes.
COLUMNS = ", ".join(
    f"coalesce({each.name}, {each.default})" if isinstance(each.default, int) else each.name
    for each in fields(Recorded)
)
CALLS = f"SELECT session_key, {COLUMNS} FROM replayable_calls ORDER BY session_key, started_s, event_id"
# Embeddings, speech and calls with no count of their input have no prompt to split.
UNSPLIT = f"""
    SELECT
        {", ".join(_KEYS)}, 'other' AS origin, CAST(NULL AS VARCHAR) AS tool,
        sum(coalesce(input_tokens, 0) + coalesce(output_tokens, 0)) AS tokens, sum(cost_usd) AS cost_usd
    FROM selected_calls
    WHERE (embedding OR input_tokens IS NULL) AND (cost_usd > 0 OR input_tokens > 0)
    GROUP BY {", ".join(_KEYS)}
"""


def select_spend(scope: Scope) -> str:
    """A local query for its rows. The scope must have what `CALLS` and `UNSPLIT` read."""
    unsplit, path = scope.copy(UNSPLIT), scope.engine.scratch / f"spend.{os.urandom(6).hex()}.jsonl"
    key, encode = attrgetter(*_KEYS), Encoder().encode_lines
    with path.open("wb") as file:
        for calls in _batches(scope):
            for (*keys, priced), items in spend(rebuild(calls), lambda c: (*key(c), c.cost_usd is not None)).items():
                rows = [
                    dict(zip(_TYPES, (*keys, *item, tokens, usd if priced else None), strict=True))
                    for item, (tokens, usd) in items.items()
                    if tokens > 1e-6 or abs(usd) > 1e-12
                ]
                file.write(encode(rows))
    split = f"read_json({file_list([path])}, format = 'newline_delimited', columns = {_TYPES})"
    both = f"SELECT * FROM {split} UNION ALL BY NAME SELECT * FROM {unsplit}"
    return f"SELECT * REPLACE (TRY_CAST(tokens AS BIGINT) AS tokens) FROM ({both})"


def _batches(scope: Scope) -> Iterator[list[Call]]:
    """Of whole sessions."""
    cursor = scope.engine.connection.execute(scope.local(CALLS))
    calls: list[Call] = []
    last = None
    while rows := cursor.fetchmany(10_000):
        for session, *row in rows:
            if session != last and len(calls) >= _BATCH_CALLS:
                yield calls
                calls = []
            calls.append(Call(*row))
            last = session
    yield calls
