"""A team's traffic and the shape of its graph, run by run and over all its runs."""

from turnmeter.report import Row
from turnmeter.store import Store

BUSIEST_EDGES = 8

_SHAPES = """
WITH edges AS (
    SELECT
        {keys}, sender, recipient,
        sum(deliveries) AS deliveries, sum(chars) AS chars, sum(shown) AS shown, sum(partial) AS partial,
        sum(dropped) AS dropped, sum(pending) AS pending, sum(unknown) AS unknown, sum(requests) AS requests,
        sum(read_notices) AS read_notices,
        row_number() OVER (PARTITION BY {keys} ORDER BY sum(read_notices) DESC, sender, recipient) AS place
    FROM team_links
    GROUP BY {keys}, sender, recipient
),
traffic AS (
    SELECT
        {keys},
        sum(deliveries) AS deliveries, sum(chars) AS delivered_chars, sum(shown) AS shown, sum(partial) AS partial,
        sum(dropped) AS dropped, sum(pending) AS pending, sum(unknown) AS unknown, sum(requests) AS requests,
        count(CASE WHEN sender <> recipient THEN 1 END) AS edges,
        sum(CASE WHEN place <= {busiest} THEN read_notices END) / nullif(sum(read_notices), 0) AS busiest_share
    FROM edges
    GROUP BY {keys}
),
nodes AS (
    SELECT {keys}, count(*) AS nodes
    FROM (SELECT {keys}, sender AS agent FROM edges UNION DISTINCT SELECT {keys}, recipient FROM edges) AS agents
    GROUP BY {keys}
)
SELECT * FROM traffic JOIN nodes USING ({keys}) ORDER BY deliveries DESC, {keys}
"""

_MESSAGES = """
WITH messages AS (
    SELECT DISTINCT team, run_id, conversation_id, sender, message_id, copies, unseen FROM selected_deliveries
),
sent AS (
    SELECT
        team, run_id, count(*) AS messages, sum(copies) AS all_copies,
        count(CASE WHEN unseen THEN 1 END) AS unseen_messages
    FROM messages
    GROUP BY team, run_id
),
rounds AS (
    SELECT team, run_id, count(round) AS rounds
    FROM (SELECT DISTINCT team, run_id, conversation_id, round FROM deliveries) AS numbered
    GROUP BY team, run_id
)
SELECT * FROM sent JOIN rounds USING (team, run_id)
"""

_UNKNOWN_WITHOUT_STATES = ("shown", "partial", "dropped", "pending", "unseen_messages")


def shapes(store: Store) -> tuple[list[Row], list[Row]]:
    """A row for each team, and a row for each of their runs."""
    messages = {(row["team"], row["run_id"]): row for row in store.query(_MESSAGES)}
    runs = [row | messages[row["team"], row["run_id"]] for row in _graphs(store, "team, run_id")]
    by_team: dict[str, list[Row]] = {}
    for run in runs:
        run["run"] = run.pop("run_id")
        by_team.setdefault(run["team"], []).append(run)
    teams = [_pooled(team, by_team[team["team"]]) for team in _graphs(store, "team")]
    return list(map(_with_ratios, teams)), list(map(_with_ratios, runs))


def _graphs(store: Store, keys: str) -> list[Row]:
    rows = store.query(_SHAPES.format(keys=keys, busiest=BUSIEST_EDGES))
    return [row | {"density": _ratio(row["edges"], row["nodes"] * (row["nodes"] - 1))} for row in rows]


def _pooled(team: Row, runs: list[Row]) -> Row:
    """Runs may have different members, so a team's density is the mean of theirs."""
    densities = [run["density"] for run in runs if run["density"] is not None]
    return team | {
        "runs": len(runs),
        "rounds": sum(run["rounds"] for run in runs) if all(run["rounds"] for run in runs) else 0,
        **{key: sum(run[key] for run in runs) for key in ("messages", "all_copies", "unseen_messages")},
        "pooled_density": team["density"],
        "density": _ratio(sum(densities), len(densities)),
    }


def _with_ratios(row: Row) -> Row:
    known = row["deliveries"] - row["unknown"]
    return row | {
        "rounds": row["rounds"] or None,
        "fan_out": _ratio(row["all_copies"], row["messages"]),
        "deliveries_per_round": _ratio(row["deliveries"], row["rounds"]),
        "dropped_share": _ratio(row["dropped"], known),
        **dict.fromkeys(() if known else _UNKNOWN_WITHOUT_STATES),
    }


def _ratio(part: float, whole: float) -> float | None:
    return round(part / whole, 6) if whole else None
