"""What a context was made of, call by call, and the results that a session carried longest."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, groupby, pairwise
from math import ceil

from turnmeter.analysis.spend import ORIGINS
from turnmeter.analysis.summary import Summary
from turnmeter.report import Column, Row, Table, counted, figure
from turnmeter.simulator import Call, Thread
from turnmeter.simulator.calls import Block

_MOST_POINTS = 800
_MOST_RESULTS, _OWN_BANDS = 5, 3
_SMALLEST_BAND = 0.02  # of the largest context, below which it could not be seen
_SMALLEST_SHARE = 0.01  # of all input, below which a result is not worth naming
_ESTIMATED = "Estimated from sizes and the provider's counts."
_RESULT_COLUMNS = [
    Column("tool", "tool", absent="tokens"),
    Column("turn_id", "came in turn"),
    Column("tokens", "tokens", "count"),
    Column("calls", "calls carried", "count"),
    Column("turns", "turns", "count"),
    Column("share", "of all input", "share"),
]

_Key = tuple[int, int, str | None, float, int]  # a result's thread, turn, tool and size, and which of those alike it is


@dataclass
class _Result:
    tool: str | None
    turn_id: str | None
    tokens: float
    arrived_s: float
    first_turn: int  # counted along the calls that are drawn
    calls: int = 0
    turns: int = 0


def context_growth(summary: Summary, receipt: list[Row]) -> Table:
    """Every call of a turn, under its number on the receipt, and split as the tree of spend is."""
    threads, alike = summary.savings.threads, defaultdict[tuple[float, int], list[Row]](list)
    for call, parts in zip((call for thread in threads for call in thread), _compositions(threads, {}), strict=True):
        alike[call.started_s, call.input_tokens].append({"tokens": call.context_size, **parts})
    rows = [
        {"position": call["position"], "cache_break": call["cache_break"]} | found.pop(0)
        for call in receipt
        if not call["embedding"] and (found := alike[call["started_s"], call["input_tokens"]])
    ]
    columns = [Column("position", "call", "count"), *_band_columns(rows, ORIGINS)]
    columns += [Column("cache_break", "cache break", absent="position")]
    note = _ESTIMATED + f" Only the first {_MOST_POINTS:,} calls." * (len(rows) > _MOST_POINTS)
    return Table("context_growth", "How the context grew", columns, rows[:_MOST_POINTS], note)


def context_bands(summary: Summary) -> list[Table]:
    threads = _main_line(summary.savings.threads)
    calls = [call for thread in threads for call in thread]
    if len(calls) < 2:
        return []
    results = _results(threads)
    heaviest = sorted(results, key=lambda key: -results[key].tokens * results[key].calls)[:_MOST_RESULTS]
    visible = _SMALLEST_BAND * max(call.context_size for call in calls)
    apart = [key for key in heaviest if results[key].tokens >= visible][:_OWN_BANDS]
    bands = {key: f"result_{rank}" for rank, key in enumerate(apart, 1)}
    rows = _marked(summary, calls, list(_compositions(threads, bands)))

    named = {bands[key]: _name(results[key]) for key in sorted(apart, key=lambda key: results[key].arrived_s)}
    labels = {"catalog": ORIGINS["catalog"], "system": ORIGINS["system"]} | named | ORIGINS
    columns = [Column("position", "call", "count"), Column("turn_id", "turn"), Column("tokens", "tokens", "count")]
    columns += [*_band_columns(rows, labels), Column("mark", "event", absent="position")]
    step = ceil(len(rows) / _MOST_POINTS)
    note = _ESTIMATED + f" One call in {step} is drawn." * (step > 1)
    if beside := len(summary.savings.calls) - len(calls):
        note += f" Left out: {counted(beside, 'call')} of sub-agents and other conversations that ran beside these."
    drawn = [row for n, row in enumerate(rows) if n % step == 0 or row["mark"] == "compaction" or row is rows[-1]]

    whole = summary.totals["input_tokens"] or 1
    carried = [
        {"tool": each.tool, "turn_id": each.turn_id, "tokens": round(each.tokens), "calls": each.calls}
        | {"turns": each.turns, "share": round(each.tokens * each.calls / whole, 6)}
        for each in map(results.__getitem__, heaviest)
        if each.tokens * each.calls >= _SMALLEST_SHARE * whole
    ]
    return [
        Table("context_bands", "What the context held", columns, drawn, note),
        Table("carried_results", "The results that weighed most", _RESULT_COLUMNS, carried),
    ]


def _band_columns(rows: list[Row], labels: dict[str, str]) -> list[Column]:
    held = {key for row in rows for key in row}
    return [Column(key, label, "count", absent="position") for key, label in labels.items() if key in held]


def _main_line(threads: list[Thread]) -> list[Thread]:
    """The longest-lived thread, and those that ran before or after it. A sub-agent's runs within its caller's."""
    chosen: list[Thread] = []  # in order, and none overlapping
    for thread in sorted(threads, key=lambda thread: thread[0].started_s - thread[-1].started_s):
        at = bisect_right(chosen, thread[0].started_s, key=lambda other: other[0].started_s)
        around = [*chosen[max(at - 1, 0) : at], thread, *chosen[at : at + 1]]
        if all(earlier[-1].started_s <= later[0].started_s for earlier, later in pairwise(around)):
            chosen.insert(at, thread)
    return chosen


def _runs(threads: list[Thread]) -> Iterator[tuple[list[Call], list[tuple[_Key, Block]]]]:
    """Calls that only appended to one history, with its blocks. A block keeps its key when the history is rewritten."""
    for number, thread in enumerate(threads):
        for _, alike in groupby(thread, lambda call: id(call.history)):
            calls, seen, keyed = list(alike), Counter[tuple[int, str | None, float]](), []
            for block in calls[0].history.blocks:
                seen[size := (block.turn, block.tool, block.chars)] += 1
                keyed.append(((number, *size, seen[size]), block))
            yield calls, keyed


def _results(threads: list[Thread]) -> dict[_Key, _Result]:
    results: dict[_Key, _Result] = {}
    in_order = [call.turn_id for thread in threads for call in thread]
    turn_numbers = accumulate((earlier != later for earlier, later in pairwise(in_order)), initial=0)
    for calls, blocks in _runs(threads):
        turns, lengths = [next(turn_numbers) for _ in calls], [call.length for call in calls]
        for n, (key, block) in enumerate(blocks):
            if block.origin == "tool_result":
                first = bisect_right(lengths, n)
                arrival = _Result(block.tool, calls[first].turn_id, block.tokens, calls[first].started_s, turns[first])
                result = results.setdefault(key, arrival)
                result.calls += len(calls) - first
                result.turns = turns[-1] - result.first_turn + 1
    return results


def _compositions(threads: list[Thread], bands: dict[_Key, str]) -> Iterator[Row]:
    """Each call's tokens by band, which add up to its context."""
    for calls, blocks in _runs(threads):
        held: dict[str, float] = {}
        length = 0
        for call in calls:
            for key, block in blocks[length : call.length]:
                band = bands.get(key, block.origin)
                held[band] = held.get(band, 0) + block.tokens
            length = call.length
            parts = {"catalog": call.catalog, "system": call.opening - call.catalog} | held
            yield {band: round(tokens) for band, tokens in parts.items() if tokens >= 0.5}


def _marked(summary: Summary, calls: list[Call], parts: list[Row]) -> list[Row]:
    store = summary.store
    broken = store.query("SELECT turn_id, started_s FROM selected_calls WHERE lost_tokens IS NOT NULL")
    cut = store.query("SELECT turn_id, started_s FROM compactions")
    marks = {
        (row["turn_id"], row["started_s"]): mark
        for mark, rows in (("cache break", broken), ("compaction", cut))
        for row in rows
    }
    return [
        {"position": position, "turn_id": call.turn_id, "tokens": call.context_size, **bands}
        | {"mark": marks.get((call.turn_id, call.started_s), "cache miss" if call.miss else None)}
        for position, (call, bands) in enumerate(zip(calls, parts, strict=True), 1)
    ]


def _name(result: _Result) -> str:
    turns = f" in {result.turns:,} turns" * (result.turns > 1)
    size = f"{figure(result.tokens)} tokens, carried for {counted(result.calls, 'call')}{turns}"
    return f"{result.tool or 'a result'}: {size}"
