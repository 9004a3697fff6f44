"""The tool rows of a receipt: each tool run, with its hop if it called an MCP server."""

from bisect import bisect_right
from collections import defaultdict

from turnmeter.analysis.topics.hop.probes import estimated_hops
from turnmeter.report import Row
from turnmeter.store import Store

_SHARED = "tool, turn_id, started_s, argument_chars, result_chars, error_type"
_NO_TRIP = {"hop_ms": None, "hop_estimated": False, "remote": False, "provider": None}
_SLACK_S = 0.001  # durations are rounded


def tool_rows(store: Store) -> list[Row]:
    """A framework's run of a tool and the MCP call that it makes are one row."""
    runs = []
    if store.has("tool_run"):
        runs = store.query(f"SELECT {_SHARED}, duration_ms FROM tool_run_events ORDER BY started_s, event_id")
    rows: list[Row] = [run | _NO_TRIP for run in runs]
    unpaired: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        unpaired[row["tool"]].append(row)
    for trip in _trips(store):
        if run := _take_run_around(trip, unpaired[trip["tool"]]):
            run |= {key: trip[key] for key in _NO_TRIP}
        else:
            rows.append(trip)
    return sorted(rows, key=lambda row: row["started_s"])


def _trips(store: Store) -> list[Row]:
    if not (store.has("round_trip") and store.any("round_trip_events")):
        return []
    return store.query(f"""
        SELECT
            {_SHARED}, client_ms + coalesce(listing_ms, 0) AS duration_ms,
            coalesce(timed.hop_ms, estimate_ms) AS hop_ms,
            estimate_ms IS NOT NULL AS hop_estimated, true AS remote, provider
        FROM ({estimated_hops(store)}) AS timed
        ORDER BY started_s, tool
    """)


def _take_run_around(trip: Row, runs: list[Row]) -> Row | None:
    """Of the runs that enclose the trip, the one that ends first."""
    begun = bisect_right(runs, trip["started_s"], key=lambda run: run["started_s"])
    around = [run for run in runs[:begun] if _end_s(run) + _SLACK_S >= _end_s(trip)]
    found = min(around, key=_end_s, default=None)
    runs[:begun] = [run for run in runs[:begun] if run is not found and _end_s(run) >= trip["started_s"]]
    return found


def _end_s(row: Row) -> float:
    return float(row["started_s"] + (row["duration_ms"] or 0) / 1000)
