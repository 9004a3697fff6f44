"""Where a tool call's time goes, and whether removing the hop to its server is worth the work."""

from collections.abc import Iterator

from turnmeter.analysis.flagged import example
from turnmeter.analysis.groups import by_group, group_table, with_group_key
from turnmeter.analysis.summary import Summary
from turnmeter.analysis.topics.hop.clocks import clocks_by_tool, first_calls
from turnmeter.analysis.topics.hop.probes import named_probes
from turnmeter.analysis.topics.hop.savings import savings
from turnmeter.report import Column, Finding, Row, Table, counted, figure, listed
from turnmeter.store.filter import GROUP_SEPARATOR

_PREVIEW = 6
_FEWEST_SAMPLES = 5
_NO_IO_MS = 5
_NOTICED_MS = 50
_COSTLY_SHARE = 0.2

_CLOCK_COLUMNS = [
    Column("tool", "tool"),
    Column("traffic", "traffic"),
    Column("samples", "calls", "count"),
    *(Column(f"{clock}_ms", clock, "ms") for clock in ("handler", "framework", "hop")),
    Column("hop_p95_ms", "hop p95", "ms", absent="estimated"),
]
_FIRST_COLUMNS = [
    Column("server", "server"),
    Column("calls", "calls", "count"),
    Column("wait_ms", "wait", "ms"),
    Column("median_listing_ms", "of it tools/list", "ms", absent="calls"),
    Column("median_hop_ms", "hop", "ms"),
]
_SAVING_COLUMNS = [
    Column("turns", "turns", "count"),
    Column("mean_trips", "tool calls", "number"),
    Column("p95_saved_ms", "p95", "ms", at_least="hop_missing"),
    Column("p95_share", "of turn", "share", at_least="hop_missing"),
    Column("median_saved_ms", "median", "ms", at_least="hop_missing"),
    Column("median_share", "of turn", "share", at_least="hop_missing"),
]


def tables(summary: Summary) -> Iterator[Table]:
    store = summary.store
    if not (store.has("round_trip") or store.has("served")):
        return
    rows = clocks_by_tool(store)
    note = (
        "Medians, with 95% intervals under each row. The hop is the caller's wait less the server's whole request,"
        " call by call; the framework is that request less the handler." + _suggest_probes(rows)
    )
    yield Table("hop_by_tool", "The hop to each tool", _CLOCK_COLUMNS, rows, note, "remarks", preview=_PREVIEW)
    if summary.grouping:
        yield _by_group(summary)
    if store.has("round_trip"):
        yield Table("first_calls", "First calls, set apart", _FIRST_COLUMNS, first_calls(store), preview=_PREVIEW)
        saved = savings(summary.grouped)
        note = "Over turns that called a tool. Calls made side by side save their hop once."
        note += " Some hops are estimated from probes." * any(row["estimated"] for row in saved)
        yield group_table(
            summary, "hop_savings", "What removing the hop would save a turn", _SAVING_COLUMNS, saved, note
        )


def _by_group(summary: Summary) -> Table:
    medians = ", ".join(f"quantile_disc({each.key}, 0.5) AS {each.key}" for each in _CLOCK_COLUMNS[3:6])
    rows = summary.store.query(f"""
        SELECT group_key, count(*) AS samples, {medians}, quantile_disc(hop_ms, 0.95) AS hop_p95_ms
        FROM ({with_group_key(summary, "selected_hops")}) AS grouped
        WHERE NOT first_call AND traffic <> 'third_party'
        GROUP BY group_key
        ORDER BY samples DESC, group_key
    """)
    note = "Medians, over all tools. Strangers' calls and first calls are left out."
    return group_table(summary, "hop_by_group", f"The hop {by_group(summary)}", _CLOCK_COLUMNS[2:], rows, note)


def _suggest_probes(rows: list[Row]) -> str:
    quick = [
        row["tool"]
        for row in rows
        if row["traffic"] != "third_party"
        and row["samples"] >= _FEWEST_SAMPLES
        and not row["errors"]
        and row["handler_p95_ms"] is not None
        and row["handler_p95_ms"] < _NO_IO_MS
    ]
    if not quick or named_probes():
        return ""
    return f"\nQuick enough to be probes, if they do no I/O: {listed(list(dict.fromkeys(quick)))}."


def costly_hop(summary: Summary) -> Iterator[Finding]:
    if not summary.store.has("round_trip"):
        return
    for row in savings(summary.grouped):
        costly = row["median_share"] >= _COSTLY_SHARE and row["median_saved_ms"] >= 2 * _NOTICED_MS
        if costly and row["turns"] >= _FEWEST_SAMPLES:
            yield Finding(
                rule="hop",
                title=f"The hop to tool servers is {figure(row['median_share'], 'share')} of a turn",
                evidence=f"Removing it would save {figure(row['median_saved_ms'], 'ms')} at the median and"
                f" {figure(row['p95_saved_ms'], 'ms')} at p95, over {counted(row['turns'], 'turn')}"
                f" of {row['group_key'].replace(GROUP_SEPARATOR, ' / ')}"
                + (", partly estimated from probes." if row["estimated"] else "."),
                fix="Move the server nearer its caller, run the tools in the program, or make fewer calls in a row.",
                time_ms=row["total_saved_ms"],
                turn_ids=example(row),
            )


def slow_framework(summary: Summary) -> Iterator[Finding]:
    """The time that is most often blamed on the network."""
    store = summary.store
    if not (store.has("round_trip") or store.has("served")) or summary.is_one_conversation:
        return
    slow = [
        row
        for row in clocks_by_tool(store)
        if row["traffic"] != "third_party"
        and row["samples"] >= _FEWEST_SAMPLES
        and (row["framework_ms"] or 0) >= max(_NOTICED_MS, row["handler_ms"] or 0, row["hop_ms"] or 0)
    ]
    if slow:
        worst = max(slow, key=lambda row: row["framework_ms"] * row["samples"])
        yield Finding(
            rule="slow_framework",
            title=f"A tool server spends {figure(worst['framework_ms'], 'ms')} a call outside the tool",
            evidence=f"The handler of {worst['tool']} takes {figure(worst['handler_ms'], 'ms')}"
            + (f" and the hop {figure(worst['hop_ms'], 'ms')}" if worst["hop_ms"] is not None else "")
            + f" (medians of {counted(worst['samples'], 'call')}). Moving the server would not save this time.",
            fix="Look at what runs on each request before the handler: start-up, authentication and middleware.",
            time_ms=round(sum(row["framework_ms"] * row["samples"] for row in slow), 1),
        )


RULES = (costly_hop, slow_framework)
