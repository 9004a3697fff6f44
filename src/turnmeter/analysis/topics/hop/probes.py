"""A tool that does no I/O takes the server a steady time, so its calls give the hop even if they cannot be joined."""

from msgspec import Struct

from turnmeter.settings import section
from turnmeter.store import Filter, Store
from turnmeter.store.sql import literal

_UNKNOWN = "hop_ms IS NULL AND client_ms >= coalesce(request_ms, 0) AND server IS NOT NULL"


class HopSettings(Struct, forbid_unknown_fields=True):
    probes: tuple[str, ...] | str = ()


def named_probes() -> tuple[str, ...]:
    probes = section("hop", HopSettings, HopSettings()).probes
    return tuple(name.strip() for name in probes.split(",") if name.strip()) if isinstance(probes, str) else probes


def estimated_hops(store: Store) -> str:
    """SQL for `hops` with `estimate_ms`: for a call whose hop is unknown, the median of the probes on its route.

    A route is a server and who calls it, since a provider's path to a server is not the program's.
    """
    cases = "".join(
        f" WHEN {_UNKNOWN} AND server = {literal(server)} AND coalesce(provider, '') = {literal(provider or '')}"
        f" THEN least(client_ms, {literal(hop_ms)})"
        for server, provider, hop_ms in _routes(store)
    )
    return f"SELECT *, {f'CASE{cases} END' if cases else 'CAST(NULL AS DOUBLE)'} AS estimate_ms FROM hops"


def _routes(store: Store) -> list[tuple[str, str | None, float]]:
    """Probes speak for calls of other turns and runs too, so of the filter only the period applies."""
    is_probe = f"(probe OR tool IN {literal((*named_probes(), ''))})"
    if not (store.any(f"hops WHERE {_UNKNOWN}") and store.any(f"stored_round_trip WHERE {is_probe}")):
        return []
    period = Filter(since=store.filter.since, until=store.filter.until)
    rows = store.where(period).query(f"""
        WITH typical AS (
            SELECT tool AS served_tool, quantile_disc(request_ms, 0.5) AS typical_ms
            FROM hops
            WHERE traffic = 'own' AND error_type IS NULL
            GROUP BY tool
        )
        SELECT server, provider, round(quantile_disc(coalesce(hop_ms, client_ms - typical_ms), 0.5), 2) AS route_ms
        FROM hops LEFT JOIN typical ON served_tool = tool
        WHERE {is_probe} AND clean_wait AND error_type IS NULL AND NOT first_call AND server IS NOT NULL
        GROUP BY server, provider
        ORDER BY server, provider
    """)
    return [(row["server"], row["provider"], row["route_ms"]) for row in rows if (row["route_ms"] or 0) > 0]
