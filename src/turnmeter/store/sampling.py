"""The calls for the simulator: all that are selected if they are few, or else whole sessions, drawn at random."""

from dataclasses import replace

from turnmeter.simulator.calls import Call
from turnmeter.store.snapshot import Store
from turnmeter.store.spend import COLUMNS
from turnmeter.store.sql import literal

# `sampled_calls` keeps sessions until it has so many calls, and so many sessions unless they pass the larger number.
KEPT_CALLS, _FEWEST_SESSIONS, _MOST_CALLS = 5000, 30, 10_000
_COUNTED_CALLS = 1000  # of one session, so that a huge one does not crowd out the rest
_FETCHED_CALLS = 200_000
_FEWEST_CALLS = 300  # of one agent or model among those, below which the facts are read


def draw_calls(store: Store, wanted: int, selected: int) -> list[Call]:
    """About `wanted` of the `selected` calls, in order of time within each session."""
    filter = store.filter
    if wanted <= KEPT_CALLS and not (filter.turn or filter.session):
        wider = filter if filter.needs_facts else replace(filter, agent=None, model=None)
        condition = "true" if wider == filter else filter.predicate({"agent", "model"})
        calls = _draw(store.where(wider), "sampled_calls", condition, wanted, KEPT_CALLS)
        if (
            len(calls) >= (selected if selected <= wanted and not filter.needs_facts else _FEWEST_CALLS)
            or wider == filter
        ):
            return calls
    if selected <= wanted:
        return _fetch(store, "replayable_calls", "true")
    return _draw(store, "replayable_calls", "true", wanted, wanted)


def _draw(store: Store, calls: str, condition: str, wanted: int, reach: int) -> list[Call]:
    """`reach` is how many calls, selected or not, the sessions are known to be whole for."""
    [row] = store.query(f"""
        WITH sessions AS (
            SELECT
                draw, least(count(*), {_COUNTED_CALLS}) AS calls,
                least(count(CASE WHEN {condition} THEN 1 END), {_COUNTED_CALLS}) AS selected
            FROM {calls} GROUP BY draw ORDER BY draw LIMIT {reach}
        ),
        ranked AS (
            SELECT
                draw, row_number() OVER (ORDER BY draw) AS place,
                sum(calls) OVER (ORDER BY draw) - calls AS calls_before,
                sum(selected) OVER (ORDER BY draw) - selected AS selected_before
            FROM sessions
        )
        SELECT max(draw) AS last_draw FROM ranked
        WHERE (calls_before < {reach} AND selected_before < {wanted})
            OR (place <= {_FEWEST_SESSIONS} AND calls_before < {_MOST_CALLS})
    """)
    return _fetch(store, calls, f"{condition} AND draw <= {literal(row['last_draw'])}")


def _fetch(store: Store, calls: str, condition: str) -> list[Call]:
    drawn = f"SELECT * FROM {calls} WHERE {condition} ORDER BY draw, started_s, event_id LIMIT {_FETCHED_CALLS}"
    select = f"SELECT {COLUMNS} FROM ({drawn}) AS drawn ORDER BY session_id, started_s, event_id"
    return [Call(*row) for row in store.tuples(select)]
