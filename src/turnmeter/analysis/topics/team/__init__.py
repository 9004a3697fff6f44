"""Messages between agents: how many, who never saw them, what they cost and how long requests waited."""

from collections.abc import Iterator
from itertools import islice

from turnmeter.analysis.groups import by_group, group_table, with_group_key
from turnmeter.analysis.summary import Summary
from turnmeter.analysis.sums import COST
from turnmeter.analysis.topics.team.shapes import BUSIEST_EDGES, shapes
from turnmeter.report import Column, Finding, Row, Table, counted, figure, listed
from turnmeter.store import Store

_PREVIEW = 5
_NOTABLE_DROP_SHARE, _NOTABLE_DROPS = 0.1, 5
_NOTABLE_WAIT_MS = 600_000

SENDER, RECIPIENT = Column("sender", "from"), Column("recipient", "to")
TOKENS = Column("tokens", "tokens", "count", at_least="usage_missing")
_TEAM, _DELIVERIES = Column("team", "team"), Column("deliveries", "deliveries", "count")
_MESSAGES, _FAN_OUT = Column("messages", "messages", "count"), Column("fan_out", "fan-out", "number")
_DROPPED, _DROPPED_SHARE = Column("dropped", "dropped", "count"), Column("dropped_share", "share", "share")
_DENSITY = Column("density", "density", "share")


def _counts(*keys: str) -> list[Column]:
    return [Column(key, key, "count") for key in keys]


def team_column(rows: list[Row]) -> list[Column]:
    """The team is named only where there are several."""
    return [_TEAM] if len({row["team"] for row in rows}) > 1 else []


def tables(summary: Summary) -> Iterator[Table]:
    store = summary.store
    if not store.has("delivery"):
        return
    teams, runs = shapes(store)
    team = team_column(teams)
    per_round = Column("deliveries_per_round", "per round", "number")
    columns = [_TEAM, *_counts("runs", "rounds"), _MESSAGES, _DELIVERIES, _FAN_OUT, per_round]
    partly = any(row["all_copies"] > row["deliveries"] for row in teams)
    note = "Fan-out and seen by none count every copy of these messages. The rest is of those that pass the filter."
    yield Table("teams", "Messages between agents", columns, teams, note if partly else None, preview=_PREVIEW)
    if summary.grouping:
        yield _by_group(summary)

    unseen = Column("unseen_messages", "seen by none", "count")
    columns = [*team, *_counts("shown", "partial"), _DROPPED, _DROPPED_SHARE, *_counts("pending", "unknown"), unseen]
    note = "Pending: the recipient has had no turn since. Seen by none: messages of which every copy was dropped."
    if all(row["dropped"] is None for row in teams):
        columns, note = [*team, *_counts("unknown")], "Nothing says which were shown, so drops are unknown."
    yield Table("team_states", "What became of the deliveries", columns, teams, note, preview=_PREVIEW)

    busiest = Column("busiest_share", f"top {BUSIEST_EDGES}", "share")
    note = "Density is the edges in use out of those possible" + (", as a mean of runs." if runs[len(teams) :] else ".")
    note += f" Top {BUSIEST_EDGES} is the busiest edges' share of the notices that were read."
    columns = [*team, *_counts("nodes", "edges"), _DENSITY, Column("delivered_chars", "characters", "chars"), busiest]
    yield Table("team_graphs", "Who talks to whom", columns, teams, note, preview=_PREVIEW)

    columns = [*team, Column("run", "run"), _MESSAGES, _DELIVERIES, _DROPPED, *_counts("nodes"), _DENSITY]
    yield Table("team_runs", "The busiest runs", columns if runs[len(teams) :] else [], runs, preview=_PREVIEW)

    most = [Column(f"most_{key}", f"most {key}", "count") for key in ("offered", "read")]
    columns = [*team, Column("recipient", "recipient"), _DELIVERIES, _DROPPED, _DROPPED_SHARE, *most]
    note = "The last two columns are for one turn of the recipient."
    yield Table("team_drops", "Who missed the most", columns, _placed(store, _drops(store)), note, preview=_PREVIEW)

    yield _edges(store, team)

    yield _waits(store, team)


def _by_group(summary: Summary) -> Table:
    """A delivery's agent is its sender."""
    sent = "(SELECT * REPLACE (sender AS agent) FROM selected_deliveries)"
    rows = summary.store.query(f"""
        SELECT
            group_key, count(*) AS deliveries, sum(chars) AS chars,
            sum(CASE WHEN state = 'dropped' THEN 1 WHEN state <> 'unknown' THEN 0 END) AS dropped,
            count(CASE WHEN kind = 'request' THEN 1 END) AS requests, max(wait_ms) AS longest_wait_ms
        FROM ({with_group_key(summary, sent)}) AS grouped
        GROUP BY group_key
        ORDER BY deliveries DESC, group_key
    """)
    columns = [_DELIVERIES, _DROPPED, Column("chars", "characters", "chars"), *_counts("requests")]
    columns += [Column("longest_wait_ms", "longest wait", "ms", absent="deliveries")]
    return group_table(summary, "team_by_group", f"Deliveries {by_group(summary)}", columns, rows)


def _waits(store: Store, team: list[Column]) -> Table:
    rows = _requests(store)
    waits = [Column(f"{key}_wait_ms", key, "ms", absent="all_open") for key in ("longest", "p95", "median", "mean")]
    oldest = Column("oldest_open_ms", "oldest", "ms", absent="none_open")
    columns = [*team, *_counts("requests"), _DROPPED, *_counts("open"), oldest, *_counts("timed"), *waits]
    note = "Waits are of the answered requests that were timed. An open one is aged to its run's last message or read."
    if not any(row["timed"] or row["oldest_open_ms"] is not None for row in rows):
        columns, note = (
            columns[: columns.index(oldest)],
            "Without the times of sending and answering, waits are unknown.",
        )
    return Table("team_requests", "Blocking requests", columns, rows, note, preview=_PREVIEW)


def _edges(store: Store, team: list[Column]) -> Table:
    rows = store.query(
        "SELECT * FROM team_edges"
        " ORDER BY cost_usd DESC NULLS LAST, tokens DESC NULLS LAST, deliveries DESC, team, sender, recipient"
    )
    rows = _placed(store, rows)
    columns = [*team, SENDER, RECIPIENT, Column("deliveries", "sent", "count"), _DROPPED]
    if all(row["appearances"] is None for row in rows):
        note = "Tokens and money are unknown: no recorded call held these messages."
        columns += [Column("chars", "characters", "chars")]
        return Table("team_edges", "The busiest edges", columns, rows, note, preview=BUSIEST_EDGES)
    columns += [Column("appearances", "paid for", "count"), TOKENS, COST]
    note = "A message is paid for in each call that holds it. Estimated: the provider's counts, shared out by size."
    return Table("team_edges", "The costliest edges", columns, rows, note, preview=BUSIEST_EDGES)


def _placed(store: Store, rows: list[Row]) -> list[Row]:
    """The messages of an imported log may be in no turn."""
    in_turns = store.any("selected_deliveries WHERE root_turn_id IS NOT NULL")
    return [row | {"in_turns": in_turns} for row in rows]


def _drops(store: Store) -> list[Row]:
    return store.query("""
        WITH missed AS (
            SELECT
                team, recipient, sum(deliveries) AS deliveries, sum(dropped) AS dropped,
                sum(dropped) / nullif(sum(deliveries - unknown), 0) AS dropped_share
            FROM team_links
            GROUP BY team, recipient
        ),
        busiest AS (
            SELECT team, recipient, max(offered) AS most_offered, max(was_read) AS most_read
            FROM team_batches
            GROUP BY team, recipient
        )
        SELECT * FROM missed LEFT JOIN busiest USING (team, recipient)
        WHERE dropped > 0
        ORDER BY dropped DESC, team, recipient
    """)


def _requests(store: Store) -> list[Row]:
    rows = store.query("""
        SELECT
            team,
            count(*) AS requests,
            sum(CASE WHEN state = 'dropped' THEN 1 WHEN state <> 'unknown' THEN 0 END) AS dropped,
            sum(CASE WHEN is_open THEN 1 WHEN NOT is_open THEN 0 END) AS "open",
            max(open_ms) AS oldest_open_ms,
            count(wait_ms) AS timed,
            max(wait_ms) AS longest_wait_ms,
            quantile_disc(wait_ms, 0.95) AS p95_wait_ms,
            quantile_disc(wait_ms, 0.5) AS median_wait_ms,
            round(avg(wait_ms), 1) AS mean_wait_ms
        FROM deliveries
        WHERE kind = 'request'
        GROUP BY team
        ORDER BY requests DESC, team
    """)
    return [row | {"none_open": row["open"] == 0, "all_open": row["open"] == row["requests"]} for row in rows]


def _many_drops(store: Store) -> Iterator[Finding]:
    rows = store.query("""
        SELECT team, recipient, sum(dropped) AS dropped, sum(deliveries - unknown) AS known
        FROM team_links
        GROUP BY team, recipient
        ORDER BY dropped DESC, team, recipient
    """)
    teams: dict[str, list[Row]] = {}
    for row in rows:
        teams.setdefault(row["team"], []).append(row)
    for team, recipients in teams.items():
        dropped, known = (sum(row[key] for row in recipients) for key in ("dropped", "known"))
        if dropped >= max(_NOTABLE_DROPS, _NOTABLE_DROP_SHARE * known):
            worst = [f"{row['recipient']} ({row['dropped']:,})" for row in recipients if row["dropped"]]
            yield Finding(
                rule="dropped_deliveries",
                title=f"{figure(dropped / known, 'share')} of deliveries in {team} were never shown",
                evidence=f"{dropped:,} of {known:,} did not reach the prompt of {listed(worst, 3)}."
                " That is lost information, not a saving.",
                fix="Raise the cap or window, or address fewer recipients. Try it first: turnmeter replay --cap N",
            )


def _stuck_requests(store: Store) -> Iterator[Finding]:
    for row in _requests(store):
        longest = max(row["longest_wait_ms"] or 0, row["oldest_open_ms"] or 0)
        if row["dropped"]:
            yield Finding(
                rule="dropped_requests",
                title=f"{counted(row['dropped'], 'blocking request')} in {row['team']} went unseen",
                evidence=f"Of {row['requests']:,}, these never reached the prompt, while their senders waited.",
                fix="Show requests before notices. Try it first: turnmeter replay --requests-first",
            )
        if longest >= _NOTABLE_WAIT_MS:
            still_open = f", and {row['open']:,} had no answer" if row["open"] else ""
            yield Finding(
                rule="slow_requests",
                title=f"A blocking request in {row['team']} waited {figure(longest, 'ms')}",
                evidence=f"The team made {counted(row['requests'], 'request')}{still_open}.",
                fix="Give requests a deadline, and wake the recipient when one arrives.",
            )


def findings(summary: Summary) -> Iterator[Finding]:
    """A receipt is of one turn, which may hold only a sliver of a team's traffic."""
    store = summary.store
    if store.has("delivery") and not summary.is_one_conversation:
        yield from islice(_many_drops(store), _PREVIEW)
        yield from islice(_stuck_requests(store), _PREVIEW)


RULES = (findings,)
