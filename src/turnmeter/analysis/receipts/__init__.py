"""One turn, call by call."""

from collections.abc import Iterator
from itertools import groupby

from msgspec.structs import replace

from turnmeter.analysis.caveats import caveats
from turnmeter.analysis.overview import nothing_found
from turnmeter.analysis.receipts.remarks import add_remarks
from turnmeter.analysis.receipts.tool_rows import round_trips, tool_rows
from turnmeter.analysis.sums import cost_text, input_split, sums, tokens_text
from turnmeter.analysis.topics import findings, voice
from turnmeter.errors import TurnmeterError
from turnmeter.report import Column, Finding, Report, Row, Table, counted, figure, listed
from turnmeter.store import Filter, Store

_COLUMNS = [
    Column("position", "#", "count", absent="embedding"),
    Column("why", "cause"),
    Column("result", "result"),
    Column("input_tokens", "in", "count", absent="usage_known"),
    Column("cache_read_tokens", "cached", "count", absent="result"),
    Column("output_tokens", "out", "count", absent="usage_known"),
    Column("duration_ms", "time", "ms"),
    Column("cost_usd", "cost", "usd", at_least="cost_missing", absent="cost_known"),
]
_SHARES = [Column("part", "part"), Column("share", "share", "share")]


def receipt(store: Store, prefix: str | None = None) -> Report:
    """The turn whose id starts this way, or else the latest that passes the store's filter."""
    turn_id = _latest(store) if prefix is None else _named(store, prefix)
    return receipts_of(store, [turn_id])[turn_id]


def receipts_of(store: Store, turn_ids: list[str]) -> dict[str, Report]:
    """Several, by their whole ids, for little more reading than one takes."""
    if not turn_ids:
        return {}
    named = store.where(Filter(turn=tuple(turn_ids)))
    # A turn has several outermost ones if another service joined it.
    roots = named.query("SELECT DISTINCT turn_id, root_turn_id FROM turn_roots")
    excerpt, known = store.excerpt({row["root_turn_id"] for row in roots}), {row["turn_id"] for row in roots}
    trips = round_trips(named)
    return {id: _receipt(excerpt.where(Filter(turn=id)), id, trips[id]) for id in turn_ids if id in known}


def _receipt(store: Store, turn_id: str, trips: list[Row]) -> Report:
    [turn] = store.query(
        "SELECT turn_endings.*, model_ms, waiting_ms, rest_ms FROM turn_endings"
        " JOIN turn_times ON turn_times.turn_id = turn_endings.turn_id WHERE turn_endings.turn_id = $id",
        {"id": turn_id},
    )
    [origin] = store.query(
        "SELECT run_id, CASE WHEN turn_id = $id THEN labels END AS labels FROM turn_mentions"
        " ORDER BY turn_id = $id DESC, ended DESC, started_s LIMIT 1",
        {"id": turn_id},
    )
    sessions = store.query("SELECT session_id FROM turns WHERE turn_id = $id", {"id": turn_id})
    turn |= origin | sessions[0]
    calls, tools = _calls(store), tool_rows(store, trips)
    before_calls = add_remarks(store, turn, calls, tools)
    tables = [
        Table("calls", "", _COLUMNS, calls, aside="remarks"),
        Table("tool_runs", "Tool runs", [], tools),
        Table("input_split", "input, estimated", _SHARES, input_split(store), inline=True),
        Table(
            "time_split",
            "time",
            [_SHARES[0], Column("ms", "time", "ms")],
            _time_split(turn),
            _repeats(store, turn),
            inline=True,
        ),
        *voice.receipt_tables(store),
    ]
    return Report(
        title="  ".join(
            filter(None, [f"turn {turn_id}", turn["turn_name"] or turn["inferred"] * "(inferred)", turn["agent"]])
        ),
        summary=[*_heading(turn, calls), *before_calls],
        findings=_findings(store, {turn_id, *(call["turn_id"] for call in calls)}),
        tables=[Table("turn", "Turn", [], [turn]), *(table for table in tables if table.rows)],
        notes=list(caveats(store)),
        findings_last=True,
    )


def _latest(store: Store) -> str:
    latest = store.query("""
        SELECT root_turn_id FROM turn_mentions
        WHERE started_s = (SELECT max(started_s) FROM turn_mentions)
        ORDER BY root_turn_id
        LIMIT 1
    """)
    if not latest:
        raise nothing_found(store) if store.is_empty() else TurnmeterError("No call that was recorded is in a turn.")
    return str(latest[0]["root_turn_id"])


def _named(store: Store, prefix: str) -> str:
    turns = store.query(
        """
        SELECT turn_id FROM turn_roots
        WHERE starts_with(lower(turn_id), $folded)
        GROUP BY turn_id
        ORDER BY turn_id <> $prefix, turn_id
        LIMIT 3
        """,
        {"prefix": (prefix := prefix.strip()), "folded": prefix.lower()},
    )
    ids: list[str] = [turn["turn_id"] for turn in turns]
    if not ids:
        raise TurnmeterError(f"No turn's id starts with {prefix!r}. `turnmeter show` alone prints the latest turn.")
    if len(ids) > 1 and ids[0] != prefix:
        raise TurnmeterError(f"Several turns start with {prefix!r}, such as {listed(ids)}. Give more of the id.")
    return ids[0]


def _calls(store: Store) -> list[Row]:
    calls = store.query("SELECT * FROM calls ORDER BY started_s, event_id")
    position = 0
    for call in calls:
        position += not call["embedding"]
        call["position"] = None if call["embedding"] else position
        call["why"] = "embedding" if call["embedding"] else call["cause"]
        call["result"] = _result(call)
        call["usage_known"], call["cost_known"] = not call["usage_missing"], not call["cost_missing"]
    return calls


def _result(call: Row) -> str:
    if call["outcome"] != "ok":
        return str(call["failure"] or call["outcome"])
    if call["rejected"]:
        return "rejected"
    if call["tool_calls"] and not call["capped"]:
        runs = [(tool, len(list(same))) for tool, same in groupby(call["tool_calls"])]
        return "-> " + ", ".join(tool if times == 1 else f"{tool} x{times}" for tool, times in runs)
    return str(call["stop_reason"] or "ok")


def _heading(turn: Row, calls: list[Row]) -> Iterator[str]:
    yield "   ".join(
        [counted(turn["calls"], "call"), figure(turn["duration_ms"], "ms"), cost_text(turn), tokens_text(turn)]
    )
    model = next((call["model"] for call in calls if not call["embedding"]), None)
    yield "   ".join(filter(None, [model, f"{figure(turn['started_at'], 'time')} UTC", f"run {turn['run_id']}"]))
    if "session" not in (turn["labels"] or {}):
        yield f"session {turn['session_id']}"
    if turn["labels"]:
        yield "   ".join(f"{key}={value}" for key, value in sorted(turn["labels"].items()))
    if turn["parent_turn_id"]:
        yield f"Part of turn {turn['parent_turn_id']}."
    if turn["ending"] not in (None, "returned"):
        yield f"Ending: {turn['ending']}."


def _time_split(turn: Row) -> list[Row]:
    parts = {"model": turn["model_ms"], "backoff": turn["waiting_ms"], "tools and the rest": turn["rest_ms"]}
    return [{"part": part, "ms": round(ms, 2)} for part, ms in parts.items() if ms and ms >= 0.05]


def _repeats(store: Store, turn: Row) -> str | None:
    if not turn["repeats"]:
        return None
    row = sums(store, "is_repeat")
    were = "was a repeat" if turn["repeats"] == 1 else "were repeats"
    return (
        f"{turn['repeats']:,} of {turn['calls']:,} calls {were}: {cost_text(row)} and {figure(row['time_ms'], 'ms')}."
    )


def _findings(store: Store, own_ids: set[str]) -> list[Finding]:
    """Not those on the turns around this one, and with no pointer back to this receipt."""
    own = [finding for finding in findings(store) if not finding.turn_ids or own_ids.intersection(finding.turn_ids)]
    return [replace(finding, turn_ids=[]) for finding in own]
