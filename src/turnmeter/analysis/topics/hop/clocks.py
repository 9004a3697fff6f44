"""Each tool's handler, framework and hop time. Calls are subtracted one by one, and only then summed up."""

from collections.abc import Iterator

from turnmeter.analysis.topics.hop.probes import estimated_hops
from turnmeter.report import Row, counted, figure, listed
from turnmeter.store import Store

_KEYS = ("tool", "traffic", "server", "provider")
_KEY = ", ".join(_KEYS)
_CLOCKS = ("handler", "framework", "hop", "estimate")
_POINTS = ("ms", "p95_ms", "low_ms", "high_ms")
_JOINS = {"by_id": "joined by id", "by_reply": "told in the reply", "by_match": "matched by tool and time"}


def clocks_by_tool(store: Store) -> list[Row]:
    """Without first calls. A clock has its median, its p95 and the median's 95% interval, from low to high."""
    spreads = {(*(row[key] for key in _KEYS), row["clock"]): row for row in _spreads(store)}
    rows = _counts(store)
    for row in rows:
        found = {clock: spreads.get((*(row[key] for key in _KEYS), clock), {}) for clock in _CLOCKS}
        estimate = found.pop("estimate")
        row["estimated"] = bool(estimate and not found["hop"])
        if row["estimated"]:
            found["hop"] = {"ms": estimate["ms"]}  # one figure, whose spread would mean nothing
        row |= {f"{clock}_{point}": spread.get(point) for clock, spread in found.items() for point in _POINTS}
        row["remarks"] = ["; ".join(_remarks(row))]
    return rows


def _counts(store: Store) -> list[Row]:
    joins = (f"count(CASE WHEN joined = '{key[3:]}' THEN hop_ms END) AS {key}" for key in _JOINS)
    return store.query(f"""
        SELECT
            {_KEY}, count(*) AS samples, count(hop_ms) AS hop_samples, {", ".join(joins)},
            count(error_type) AS errors,
            min(error_type) AS example_error,
            count(CASE WHEN client_ms < request_ms THEN 1 END) AS impossible,
            quantile_disc(client_ms, 0.5) AS client_ms,
            quantile_disc(request_ms, 0.5) AS request_ms,
            round(quantile_disc(client_ms - handler_ms, 0.5), 2) AS outside_handler_ms,
            round(avg(argument_chars)) AS mean_argument_chars,
            round(avg(result_chars)) AS mean_result_chars
        FROM hops
        WHERE NOT first_call
        GROUP BY {_KEY}
        ORDER BY traffic <> 'own', traffic DESC, samples DESC, tool, server NULLS LAST, provider NULLS LAST
    """)


def _spreads(store: Store) -> list[Row]:
    """The interval lies between two ranks, so it assumes no distribution. It takes six samples to have one."""
    tallies = " UNION ALL ".join(
        f"SELECT {_KEY}, '{clock}' AS clock, round({clock}_ms, 1) AS value_ms, count(*) AS times FROM timed"
        f" WHERE NOT first_call AND {clock}_ms IS NOT NULL GROUP BY {_KEY}, round({clock}_ms, 1)"
        for clock in _CLOCKS
    )
    edge = "floor((n + 1) / 2 - 0.98 * sqrt(n))"
    return store.query(f"""
        WITH timed AS ({estimated_hops(store)}),
        ranked AS (
            SELECT
                *,
                sum(times) OVER (PARTITION BY {_KEY}, clock ORDER BY value_ms ROWS UNBOUNDED PRECEDING) AS reached,
                sum(times) OVER (PARTITION BY {_KEY}, clock) AS n
            FROM ({tallies}) AS tallies
        )
        SELECT
            {_KEY}, clock,
            min(CASE WHEN reached * 2 >= n THEN value_ms END) AS ms,
            min(CASE WHEN reached * 20 >= n * 19 THEN value_ms END) AS p95_ms,
            min(CASE WHEN {edge} >= 1 AND reached >= {edge} THEN value_ms END) AS low_ms,
            min(CASE WHEN reached >= n + 1 - {edge} THEN value_ms END) AS high_ms
        FROM ranked
        GROUP BY {_KEY}, clock
    """)


def _remarks(row: Row) -> Iterator[str]:
    """How the row's figures are known, and how well."""
    if route := " ".join(f"{word} {row[key]}" for key, word in (("server", "on"), ("provider", "from")) if row[key]):
        yield route
    yield _basis(row)
    if row["impossible"]:
        yield f"{counted(row['impossible'], 'wait')} shorter than the server's own time, left out"
    if intervals := [_interval(row, clock) for clock in _CLOCKS[:3] if row[f"{clock}_low_ms"] is not None]:
        yield ", ".join(intervals) + " ms"
    sizes = (("mean_argument_chars", "in"), ("mean_result_chars", "out"))
    if known := [f"{figure(row[key])} {way}" for key, way in sizes if row[key] is not None]:
        yield f"mean characters {', '.join(known)}"
    if row["errors"]:
        yield f"{row['errors']:,} failed, such as with {row['example_error']}"


def _interval(row: Row, clock: str) -> str:
    return f"{clock} {figure(row[f'{clock}_low_ms'], 'number')}-{figure(row[f'{clock}_high_ms'], 'number')}"


def _basis(row: Row) -> str:
    if row["hop_samples"]:
        return listed([f"{row[key]:,} {words}" for key, words in _JOINS.items() if row[key]])
    if row["client_ms"] is None:
        return "no caller's time" + (
            f", and a request of {figure(row['request_ms'], 'ms')}" if row["request_ms"] is not None else ""
        )
    waited = f"the caller waited {figure(row['client_ms'], 'ms')}"
    if row["estimated"]:
        return f"{waited}, and the hop is estimated from probes"
    if row["request_ms"] is not None:
        return f"{waited}, but no wait was of one whole call alone"
    if row["outside_handler_ms"] is not None:
        outside = figure(row["outside_handler_ms"], "ms")
        return f"no request clock: the other {outside} is pipe and SDK on stdio; over HTTP, add turnmeter.asgi"
    return f"{waited}, with no figure from the server"


def first_calls(store: Store) -> list[Row]:
    return store.query("""
        SELECT
            server, count(*) AS calls,
            round(quantile_disc(client_ms + coalesce(listing_ms, 0), 0.5), 2) AS wait_ms,
            round(quantile_disc(listing_ms, 0.5), 2) AS median_listing_ms,
            quantile_disc(hop_ms, 0.5) AS median_hop_ms
        FROM hops
        WHERE first_call
        GROUP BY server
        ORDER BY calls DESC, server NULLS LAST
    """)
