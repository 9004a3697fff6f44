"""Which turn or session someone means."""

from turnmeter.analysis.overview import nothing_found
from turnmeter.errors import TurnmeterError
from turnmeter.report import Row, listed
from turnmeter.store import Filter, Store
from turnmeter.store.sql import literal


def latest(store: Store) -> str:
    """The outermost turn in which something began last."""
    found = store.query(
        "SELECT turn_id FROM notable_turns WHERE latest_s IS NOT NULL ORDER BY latest_s DESC, turn_id LIMIT 1"
    )
    if not found:
        raise nothing_found(store) if store.is_empty() else TurnmeterError("No call that was recorded is in a turn.")
    return str(found[0]["turn_id"])


def named(store: Store, prefix: str) -> tuple[str, str]:
    """Its kind and whole id. A whole id goes before the start of a longer one, and a turn before a session."""
    if not store.filter and is_turn(store, prefix):
        return "turn", prefix
    found = starting_with(store, prefix, 3)
    if not found:
        raise TurnmeterError(
            f"No turn's id starts with {prefix!r}, and no session's{', under this filter' * bool(store.filter)}."
            " `turnmeter turns` and `turnmeter sessions` list them."
        )
    alike = [row["id"] for row in found if row["kind"] == found[0]["kind"]]
    if alike[1:] and alike[0] != prefix:
        raise TurnmeterError(
            f"Several {found[0]['kind']}s start with {prefix!r}, such as {listed(alike)}. Give more of the id."
        )
    return found[0]["kind"], found[0]["id"]


def is_turn(store: Store, id: str) -> bool:
    """By the index, which reads only the minutes in which that turn has events."""
    return store.where(Filter(turn=id)).any(f"selected_turns WHERE turn_id = {literal(id)}")


def starting_with(store: Store, prefix: str, most: int) -> list[Row]:
    """The `kind` and `id` of turns and sessions, in either case."""
    return store.query(
        f"""
        SELECT * FROM (
            SELECT DISTINCT 'turn' AS kind, turn_id AS id FROM known_ids WHERE starts_with(lower(turn_id), $folded)
            UNION ALL
            SELECT DISTINCT 'session', session_id FROM known_ids WHERE starts_with(lower(session_id), $folded)
        ) AS named
        ORDER BY id <> $prefix, kind DESC, id
        LIMIT {most}
        """,
        {"prefix": prefix, "folded": prefix.lower()},
    )
