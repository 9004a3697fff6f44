"""The same deliveries under another cap, order or routing. It cannot say how the agents would then have behaved."""

from dataclasses import dataclass, field, replace
from typing import Literal

from turnmeter.analysis.sums import COST
from turnmeter.analysis.topics.team import RECIPIENT, SENDER, TOKENS, team_column
from turnmeter.errors import TurnmeterError
from turnmeter.report import Column, Report, Row, Table, counted, listed
from turnmeter.store import Store
from turnmeter.store.sql import literal

Keep = Literal["newest", "oldest"]

_PREVIEW = 8
_NEED_STATES = ("shown", "dropped", "requests_lost", "chars")
_TURN = "team, run_id, recipient, batch"
_ARRIVAL = ("sent_at", "length(message_id)", "message_id", "sender")  # a log with no times usually numbers its messages


@dataclass(frozen=True, kw_only=True)
class Policy:
    cap: int | None = None  # with none, each turn has room for what it really read
    caps: dict[str, int] = field(default_factory=dict)  # by recipient
    keep: Keep | None = None  # with none, whichever the record suggests
    requests_first: bool = False
    cuts: tuple[tuple[str, str], ...] = ()  # sender and recipient; either may be *

    def renamed(self, aliases: dict[str, str]) -> "Policy":
        caps = {aliases.get(name, name): cap for name, cap in self.caps.items()}
        return replace(self, caps=caps, cuts=tuple((aliases.get(a, a), aliases.get(b, b)) for a, b in self.cuts))


def replay(store: Store, policy: Policy) -> Report:
    policy = policy.renamed(store.aliases or {})
    edges = store.query("SELECT * FROM team_edges ORDER BY team, sender, recipient") if store.has("delivery") else []
    _check(store, edges, policy)
    keep = policy.keep or _apparent_keep(store)
    outcomes = store.query(_outcomes(policy, keep))
    columns = [
        *team_column(edges),
        Column("policy", ""),
        *(Column(key, key, "count") for key in ("shown", "dropped", "cut")),
        Column("requests_lost", "requests lost", "count"),
        *([TOKENS, COST] if _is_costed(edges) else [Column("chars", "characters shown", "chars")]),
    ]
    note = "Estimated: a message costs what its edge's really did for its size, re-reading included."
    left_out = sum(row["not_replayed"] for row in outcomes)
    unplaced = f"Left as recorded: {counted(left_out, 'delivery', 'deliveries')}, pending or at no known turn."
    return Report(
        title=f"Replay: {_described(policy, keep)}",
        tables=[
            Table("replay", "What would be shown", columns, outcomes, note if _is_costed(edges) else None),
            _candidates(store, edges),
            Table("team_edges", "The edges as recorded", [], edges),
        ],
        notes=[
            *([unplaced] if left_out else []),
            "A dropped delivery is lost information, not a saving, and a log cannot prove that an edge is safe to cut."
            " Run the team with and without it, and set the runs side by side with: turnmeter compare",
        ],
    )


def _check(store: Store, edges: list[Row], policy: Policy) -> None:
    if not edges:
        if store.has("delivery"):
            raise TurnmeterError("No deliveries to replay. None passes these filters.")
        raise TurnmeterError("No deliveries to replay. Record a team with turnmeter run, or import its log.")
    recipients = sorted({edge["recipient"] for edge in edges})
    if strangers := sorted(policy.caps.keys() - recipients):
        raise TurnmeterError(f"Nothing was sent to {listed(strangers)}. The recipients are {listed(recipients, 12)}.")
    for sender, recipient in policy.cuts:
        if not any(sender in ("*", edge["sender"]) and recipient in ("*", edge["recipient"]) for edge in edges):
            raise TurnmeterError(f"Nothing went from {sender} to {recipient}. See the edges: turnmeter report team")
    reorders = policy.cap is not None or policy.caps or policy.requests_first or policy.keep
    if reorders and not store.any("team_batches"):
        raise TurnmeterError(
            "It is not known which deliveries competed for one turn. Give the log a round column, or record the"
            " recipients' turns with Mailbox.turn."
        )


def _is_costed(edges: list[Row]) -> bool:
    return any(edge["tokens"] is not None for edge in edges)


def _apparent_keep(store: Store) -> Keep:
    [row] = store.query(f"""
        SELECT sum(CASE WHEN state = 'dropped' THEN 2 * place - offered - 1 END) AS lateness
        FROM (
            SELECT
                state,
                row_number() OVER (PARTITION BY {_TURN} ORDER BY {", ".join(_ARRIVAL)}) AS place,
                count(*) OVER (PARTITION BY {_TURN}) AS offered
            FROM deliveries
            WHERE batch IS NOT NULL
        ) AS placed
    """)
    return "oldest" if (row["lateness"] or 0) > 0 else "newest"


def _outcomes(policy: Policy, keep: Keep) -> str:
    ends = [zip(("sender", "recipient"), cut, strict=True) for cut in policy.cuts]
    cuts = [" AND ".join(f"{end} = {literal(name)}" for end, name in cut if name != "*") or "true" for cut in ends]
    caps = "".join(f"WHEN recipient = {literal(name)} THEN {cap} " for name, cap in policy.caps.items())
    order = [
        "is_cut",
        *(["kind <> 'request'"] if policy.requests_first else []),
        *([] if policy.keep else ["cap IS NULL AND state = 'dropped'"]),  # under its own cap, a turn reads what it did
        *(f"{key} {'DESC' if keep == 'newest' else 'ASC'}" for key in _ARRIVAL),
    ]
    return f"""
        WITH marked AS (
            SELECT
                *,
                {" OR ".join(f"({cut})" for cut in cuts) or "false"} AS is_cut,
                CASE {caps}WHEN true THEN CAST({literal(policy.cap)} AS BIGINT) END AS cap
            FROM deliveries
        ),
        placed AS (
            SELECT
                *,
                row_number() OVER (PARTITION BY {_TURN} ORDER BY {", ".join(order)}) AS place,
                count(CASE WHEN state <> 'dropped' THEN 1 END) OVER (PARTITION BY {_TURN}) AS room
            FROM marked
        ),
        outcomes AS (
            SELECT
                team, sender, recipient, kind, chars, 'recorded' AS policy, false AS stays,
                CASE WHEN was_read THEN 'shown' ELSE state END AS outcome
            FROM deliveries
            UNION ALL
            SELECT
                team, sender, recipient, kind, chars, 'replayed', batch IS NULL AND NOT is_cut,
                CASE
                    WHEN is_cut THEN 'cut'
                    WHEN batch IS NULL THEN CASE WHEN was_read THEN 'shown' ELSE state END
                    WHEN cap IS NULL AND state = 'unknown' THEN 'unknown'
                    WHEN place <= coalesce(cap, room) THEN 'shown'
                    ELSE 'dropped'
                END
            FROM placed
        ),
        -- An edge that was never read has no price of its own, and takes its team's.
        prices AS (
            SELECT
                team, sender, recipient,
                coalesce(
                    tokens / nullif(read_chars, 0),
                    sum(tokens) OVER (PARTITION BY team) / nullif(sum(read_chars) OVER (PARTITION BY team), 0)
                ) AS tokens_per_char,
                coalesce(
                    cost_usd / nullif(read_chars, 0),
                    nullif(sum(cost_usd) OVER (PARTITION BY team), 0)
                        / nullif(sum(read_chars) OVER (PARTITION BY team), 0)
                ) AS usd_per_char,
                usage_missing, cost_missing
            FROM team_edges
        ),
        sums AS (
            SELECT
                team, policy,
                count(CASE WHEN outcome IN ('shown', 'dropped', 'pending') THEN 1 END) > 0
                    OR count(CASE WHEN outcome = 'unknown' THEN 1 END) = 0 AS known,
                count(CASE WHEN outcome = 'shown' THEN 1 END) AS shown,
                count(CASE WHEN outcome = 'dropped' THEN 1 END) AS dropped,
                count(CASE WHEN outcome = 'cut' THEN 1 END) AS cut,
                count(CASE WHEN stays THEN 1 END) AS not_replayed,
                count(CASE WHEN kind = 'request' AND outcome IN ('dropped', 'cut') THEN 1 END) AS requests_lost,
                sum(chars * CASE WHEN outcome = 'shown' THEN 1 ELSE 0 END) AS chars,
                round(sum(tokens_per_char * CASE WHEN outcome = 'shown' THEN chars ELSE 0 END), 1) AS tokens,
                round(sum(usd_per_char * CASE WHEN outcome = 'shown' THEN chars ELSE 0 END), 9) AS cost_usd,
                bool_or(usage_missing) AS usage_missing,
                bool_or(cost_missing) AS cost_missing
            FROM outcomes JOIN prices USING (team, sender, recipient)
            GROUP BY team, policy
        )
        SELECT
            team, policy,
            {", ".join(f"CASE WHEN known THEN {key} END AS {key}" for key in _NEED_STATES)},
            cut, not_replayed, tokens, cost_usd, usage_missing, cost_missing
        FROM sums
        ORDER BY team, policy
    """


def _candidates(store: Store, edges: list[Row]) -> Table:
    """Under a full cap, the places that a cut frees go to deliveries that were dropped, and save nothing."""
    rows = store.query(f"""
        WITH shares AS (
            SELECT
                {_TURN}, sender,
                count(CASE WHEN was_read THEN 1 END) AS own_read,
                count(CASE WHEN state = 'dropped' THEN 1 END) AS own_dropped
            FROM deliveries
            GROUP BY {_TURN}, sender
        ),
        refills AS (
            SELECT team, sender, recipient, sum(least(own_read, dropped - own_dropped)) AS admits
            FROM shares JOIN team_batches USING ({_TURN})
            GROUP BY team, sender, recipient
        ),
        freed AS (
            SELECT *, 1 - coalesce(admits / nullif(was_read, 0), 0) AS net
            FROM team_edges LEFT JOIN refills USING (team, sender, recipient)
        )
        SELECT
            team, sender, recipient, deliveries, requests, was_read,
            CASE WHEN was_read IS NOT NULL THEN admits END AS admits,
            round(net * CASE WHEN was_read IS NULL THEN chars WHEN was_read = 0 THEN 0 ELSE read_chars END)
                AS saved_chars,
            round(net * tokens, 1) AS saved_tokens,
            round(net * cost_usd, 9) AS saved_usd
        FROM freed
        ORDER BY
            requests > 0,
            saved_usd DESC NULLS LAST, saved_tokens DESC NULLS LAST, saved_chars DESC NULLS LAST, deliveries DESC,
            team, sender, recipient
    """)
    saved = [Column("saved_tokens", "saves tokens", "count"), Column("saved_usd", "saves", "usd")]
    columns = [
        *team_column(edges),
        SENDER,
        RECIPIENT,
        Column("deliveries", "sent", "count"),
        Column("requests", "requests", "count"),
        Column("was_read", "read", "count"),
        Column("admits", "lets in", "count"),
        *(saved if _is_costed(edges) else [Column("saved_chars", "saves characters", "chars")]),
    ]
    note = (
        "Estimated for each edge alone, under the recorded cap: a freed place lets in a dropped delivery, and saves"
        " nothing. Edges that carry requests come last."
    )
    return Table("edges_to_try", "Edges to try cutting first", columns, rows, note, preview=_PREVIEW)


def _described(policy: Policy, keep: Keep) -> str:
    caps = [f"{cap} for {name}" for name, cap in policy.caps.items()]
    caps += [] if policy.cap is None else [f"{policy.cap} a turn"]
    parts = [f"a cap of {listed(caps)}" if caps else "the recorded cap"]
    parts += [f"keeping the {keep}"] if caps or policy.keep else []
    parts += ["requests first"] if policy.requests_first else []
    parts += [f"{counted(len(policy.cuts), 'cut')}"] if policy.cuts else []
    return ", ".join(parts)
