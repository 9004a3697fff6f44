"""One turn, call by call."""

from collections.abc import Iterator
from itertools import groupby

from msgspec.structs import replace

from turnmeter.analysis.caveats import caveats
from turnmeter.analysis.receipts import lookup
from turnmeter.analysis.receipts.remarks import add_remarks
from turnmeter.analysis.receipts.sessions import of_session, session_receipt
from turnmeter.analysis.receipts.tool_rows import tool_rows
from turnmeter.analysis.spend import spend_tables
from turnmeter.analysis.summary import Summary
from turnmeter.analysis.sums import cost_text, tokens_text
from turnmeter.analysis.topics import findings, voice
from turnmeter.analysis.topics.stops import ending
from turnmeter.report import Column, Finding, Report, Row, Table, counted, figure
from turnmeter.store import Filter, Grouping, Store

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
_OF_TURN = """
    turn_id, turn_name, parent_turn_id, session_id, run_id, agent, labels, inferred, ended, started_at, duration_ms,
    error_type, last_result, model, calls, openings, repeats, input_tokens, output_tokens, peak_context_tokens,
    round(cost_usd, 9) AS cost_usd, usage_missing, cost_missing, call_ms, backoff_ms, group_key, kind, budget,
    model_ms, waiting_ms, duration_ms - model_ms - waiting_ms AS rest_ms
"""


def receipt(store: Store, prefix: str | None = None) -> Report:
    """The turn or session whose id starts this way, or else the latest turn that passes the store's filter."""
    kind, id = ("turn", lookup.latest(store)) if prefix is None else lookup.named(store, prefix.strip())
    page = turn_receipt(of_turn(store, id)) if kind == "turn" else session_receipt(of_session(store, id))
    if prefix is None:
        page.summary.extend(among_matches(store))
    elif store.filter:
        page.summary.append(f"This is the whole {kind}. The filter served only to find it.")
    return page


def among_matches(store: Store) -> Iterator[str]:
    if store.filter and (turns := Summary(store).turn_counts["turns"]) > 1:
        yield f"This is the latest of {turns:,} turns that match. `turnmeter turns` lists them."


def of_turn(store: Store, turn_id: str) -> Summary:
    return Summary(store.where(Filter(turn=turn_id), Grouping()))


def turn_receipt(summary: Summary) -> Report:
    store, turn_id = summary.store, summary.filter.turn or ""
    [turn, *_] = store.query(f"SELECT {_OF_TURN} FROM selected_turns WHERE turn_id = $id", {"id": turn_id})
    turn["ending"] = ending(turn)
    calls, tools = _calls(store), tool_rows(store)
    before_calls = add_remarks(store, turn, calls, tools)
    tables = [
        Table("calls", "", _COLUMNS, calls, aside="remarks"),
        Table("tool_runs", "Tool runs", [], tools),
        *spend_tables(summary),
        Table(
            "time_split",
            "time",
            [Column("part", "part"), Column("ms", "time", "ms")],
            _time_split(turn),
            _repeats(summary, turn),
            inline=True,
        ),
        *voice.receipt_tables(store),
    ]
    names = dict.fromkeys([turn["turn_name"] or turn["inferred"] * "(inferred)", turn["agent"]])
    return Report(
        title="  ".join([f"turn {turn_id}", *filter(None, names)]),
        summary=[*_heading(turn), *before_calls],
        findings=_findings(summary, {turn_id, *(call["turn_id"] for call in calls)}),
        tables=[Table("turn", "Turn", [], [turn]), *(table for table in tables if table.rows)],
        notes=list(caveats(summary)),
        findings_last=True,
    )


def _calls(store: Store) -> list[Row]:
    calls = store.query("SELECT * FROM calls ORDER BY started_s, event_id")
    position = 0
    for call in calls:
        position += not call["embedding"]
        call["position"] = None if call["embedding"] else position
        call["why"] = (
            (call["api"] if call["api"] in ("speech", "transcription") else "embedding")
            if call["embedding"]
            else call["cause"]
        )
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


def _heading(turn: Row) -> Iterator[str]:
    yield "   ".join(
        [counted(turn["calls"], "call"), figure(turn["duration_ms"], "ms"), cost_text(turn), tokens_text(turn)]
    )
    yield from placing(turn)
    if turn["ending"] not in (None, "returned"):
        yield f"Ending: {turn['ending']}."


def placing(turn: Row) -> Iterator[str]:
    """The lines that say where a turn belongs, which a page gives as links."""
    yield "   ".join(
        filter(None, [turn["model"], f"{figure(turn['started_at'], 'time')} UTC", f"run {turn['run_id']}"])
    )
    if "session" not in (turn["labels"] or {}):
        yield f"session {turn['session_id']}"
    if turn["labels"]:
        yield "   ".join(f"{key}={value}" for key, value in sorted(turn["labels"].items()))
    if turn["parent_turn_id"]:
        yield f"Part of turn {turn['parent_turn_id']}."


def _time_split(turn: Row) -> list[Row]:
    parts = {"model": turn["model_ms"], "backoff": turn["waiting_ms"], "tools and the rest": turn["rest_ms"]}
    return [{"part": part, "ms": round(ms, 2)} for part, ms in parts.items() if ms and ms >= 0.05]


def _repeats(summary: Summary, turn: Row) -> str | None:
    if not turn["repeats"]:
        return None
    row = summary.sums(lambda call: call.is_repeat)
    were = "was a repeat" if turn["repeats"] == 1 else "were repeats"
    return (
        f"{turn['repeats']:,} of {turn['calls']:,} calls {were}: {cost_text(row)} and {figure(row['time_ms'], 'ms')}."
    )


def _findings(summary: Summary, own_ids: set[str]) -> list[Finding]:
    """Not those on the turns around this one, and with no pointer back to this receipt."""
    own = [finding for finding in findings(summary) if not finding.turn_ids or own_ids.intersection(finding.turn_ids)]
    return [replace(finding, turn_ids=[]) for finding in own]
