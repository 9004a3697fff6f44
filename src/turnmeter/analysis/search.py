"""What someone may be looking for: the names that exist, and all that a typed text may mean."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from turnmeter.analysis.receipts import lookup
from turnmeter.otlp.outgoing import trace_of
from turnmeter.report import Column, Report, Row, Table, counted
from turnmeter.store import Filter, Grouping, Store

_MOST_CHOICES, _MOST_KEYS = 100, 12
_MOST_HITS = 30  # of each kind
_TRACED = ("call", "turn", "tool_run")
_COLUMNS = [Column("found", "found"), Column("kind", "as"), Column("turns", "turns", "count", absent="kind")]


class Choices(NamedTuple):
    """The commonest first."""

    agents: list[str]
    models: list[str]
    labels: dict[str, list[str]]


def choices(store: Store) -> Choices:
    """Of the whole store, so that one filter can be swapped for another."""
    store = store.where(Filter(), Grouping())
    labels: dict[str, list[str]] = {}
    for row in store.query(f"""
        SELECT key, value FROM label_values GROUP BY key, value
        QUALIFY row_number() OVER (PARTITION BY key ORDER BY sum(turns) DESC, value) <= {_MOST_CHOICES}
        ORDER BY sum(turns) DESC, key, value
    """):
        labels.setdefault(row["key"], []).append(row["value"])
    used = store.query("SELECT agent, model FROM hourly_costs GROUP BY ALL ORDER BY sum(calls) DESC, agent, model")
    agents, models = (list(dict.fromkeys(row[key] for row in used if row[key])) for key in ("agent", "model"))
    return Choices(agents[:_MOST_CHOICES], models[:_MOST_CHOICES], dict(sorted(list(labels.items())[:_MOST_KEYS])))


def search(store: Store, text: str) -> Report:
    """What the text is the whole of, if anything; or else what it is a part of.

    Each row has the key that selects it: `turn_id`, `session_id`, `label`, `agent`, `model`, `name` or `run`.
    """
    store = store.where(Filter(), Grouping())
    rows = list(_hits(store, text)) if text else []
    rows = [row for row in rows if text in (row["found"], row.get("value"))] or rows
    kinds = [row["kind"] for row in rows]
    more = any(kinds.count(kind) == _MOST_HITS for kind in kinds)
    return Report(
        title="search",
        summary=[f"{counted(len(rows), 'match', 'matches')}{' or more' * more} for “{text}”"] if rows else [],
        tables=[Table("matches", "", [each for each in _COLUMNS if any(row.get(each.key) for row in rows)], rows)]
        if rows
        else [],
    )


def _hits(store: Store, text: str) -> Iterator[Row]:
    """The quickest ways go first, and the record is read only for what nothing else explains."""
    if lookup.is_turn(store, text):
        yield {"kind": "turn", "found": text, "turn_id": text}
        return
    ids = lookup.starting_with(store, text, _MOST_HITS)
    found = [{"kind": row["kind"], "found": row["id"], f"{row['kind']}_id": row["id"]} for row in ids]
    found += [*_labels(store, text), *_names(store, text)]
    yield from found
    if not any(text in (row["found"], row.get("value")) for row in found):
        yield from _foreign_ids(store, text)


def _labels(store: Store, text: str) -> Iterator[Row]:
    """By a part of the value, or of KEY=VALUE. A session's label is found as its id."""
    key, is_pair, part = text.partition("=")
    for row in store.query(
        f"""
        SELECT
            key || '=' || value AS label, value,
            nullif(count(CASE WHEN parent_turn_id IS NULL THEN 1 END), 0) AS turns
        FROM (
            SELECT parent_turn_id, key, labels[key] AS value
            FROM (SELECT parent_turn_id, labels, unnest(map_keys(labels)) AS key FROM selected_turns) AS keyed
        ) AS labelled
        WHERE (contains(lower(value), $folded) AND NOT (key = 'session' AND starts_with(lower(value), $folded)))
            OR (key = $key AND contains(lower(value), lower($part)))
        GROUP BY key, value
        ORDER BY value <> $text AND value <> $part, turns DESC, key, value
        LIMIT {_MOST_HITS}
        """,
        {"text": text, "folded": text.lower(), "key": key if is_pair else None, "part": part},
    ):
        yield {"kind": "label", "found": row["label"]} | row


def _names(store: Store, text: str) -> Iterator[Row]:
    for kind, key, column in (("agent", "agent", "agent"), ("model", "model", "model"), ("name", "name", "turn_name")):
        for row in store.query(
            f"SELECT DISTINCT {column} AS found FROM call_groups WHERE contains(lower({column}), lower($text))"
            f" ORDER BY found <> $text, found LIMIT {_MOST_HITS}",
            {"text": text},
        ):
            yield {"kind": kind, "found": row["found"], key: row["found"]}


def _foreign_ids(store: Store, text: str) -> Iterator[Row]:
    """The ids that other tools show: a provider's for a response, a trace's, and a run's."""
    tags, params = [tag for tag in _TRACED if store.has(tag)], {"text": text, "folded": text.lower()}
    ways = {"response": ["call_events WHERE response_id = $text"] * store.has("call")}
    if is_trace := re.fullmatch("[0-9a-f]{32}", text.lower()):
        ways = {"trace": [f"{tag}_events WHERE trace_id = $folded" for tag in tags]} | ways
    for kind, places in ways.items():
        column = "turn_id" if kind == "response" else "root_turn_id"
        turns = " UNION ".join(f"SELECT DISTINCT {column} AS id FROM {place}" for place in places)
        select = f"SELECT id FROM ({turns}) AS found WHERE id IS NOT NULL ORDER BY id LIMIT {_MOST_HITS}"
        if rows := places and store.query(select, params):
            yield from ({"kind": f"{kind} of turn {row['id']}", "found": text, "turn_id": row["id"]} for row in rows)
            return
    if store.query("SELECT 1 AS found FROM selected_turns WHERE run_id = $text LIMIT 1", params):
        yield {"kind": "run", "found": text, "run": text}
    elif is_trace:  # an exported turn that was in no trace is given one, which is not stored
        outermost = store.tuples("SELECT turn_id FROM selected_turns WHERE parent_turn_id IS NULL")
        exported = (id for (id,) in outermost if trace_of(id) == params["folded"])
        yield from ({"kind": f"trace of turn {id}", "found": text, "turn_id": id} for id in exported)
