"""Money spent on carrying old messages: large tool results, and long sessions."""

from collections.abc import Iterator
from glob import escape
from itertools import pairwise

from turnmeter.analysis.summary import Summary
from turnmeter.report import Finding, counted, figure
from turnmeter.simulator import Change, Thread
from turnmeter.simulator.calls import Block, Call
from turnmeter.simulator.changes import KEPT_TURNS, LONG_TURNS, SUMMARY_TOKENS
from turnmeter.simulator.misses import is_compacted

_CAP_CHARS = 2000
_MOST_TOOLS = 3
_LONG_CALLS = 30
_SMALLEST_HISTORY_TOKENS = 4 * SUMMARY_TOKENS  # that is worth a summary


def carried_results(summary: Summary) -> Iterator[Finding]:
    """Each of the dearest tools or, if none is worth it alone, all of them."""
    large: dict[str, list[tuple[Block, Call, int]]] = {}
    for run in _between_compactions(summary.savings.threads):
        for n, call in enumerate(run[:-1]):
            for block in call.new:
                if block.origin == "tool_result" and block.chars > _CAP_CHARS:
                    large.setdefault(block.tool or "*", []).append((block, call, len(run) - n))
    tools = sorted(large.keys() - {"*"}, key=lambda tool: (-sum(map(_weight, large[tool])), tool))
    found = [_capped(summary, tool, large[tool]) for tool in tools[:_MOST_TOOLS]]
    if not any(found) and large and large.keys() != set(tools[:1]):
        found = [_capped(summary, "*", [each for results in large.values() for each in results])]
    yield from filter(None, found)


def _between_compactions(threads: list[Thread]) -> Iterator[list[Call]]:
    for thread in threads:
        cuts = [n for n, (last, call) in enumerate(pairwise(thread), 1) if is_compacted(call, last)]
        yield from (thread[start:end] for start, end in pairwise([0, *cuts, len(thread)]))


def _weight(result: tuple[Block, Call, int]) -> float:
    block, _, calls = result
    return block.tokens * (1 - _CAP_CHARS / block.chars) * calls


def _capped(summary: Summary, tool: str, results: list[tuple[Block, Call, int]]) -> Finding | None:
    savings = summary.savings
    claim = savings.claim(Change(caps=((tool if tool == "*" else escape(tool), _CAP_CHARS),)))
    if not summary.is_worth(claim["saving_usd"]):
        return None
    block, call, calls = max(results, key=_weight)
    count = savings.about((each for _, each, _ in results), "result")
    return Finding(
        rule="carried_results",
        title=f"Large {'tool results' if tool == '*' else f'results of {tool}'} are paid for on every later call",
        evidence=f"{count} passed {_CAP_CHARS:,} characters. The costliest"
        f"{f', from {block.tool},' if tool == '*' and block.tool else ''} had {figure(block.chars)}, and its"
        f" conversation made {counted(calls - 1, 'more call')}, with no compaction.",
        fix=f"Cut them to {_CAP_CHARS:,} characters, with a way to ask for more: a page, a range or a filter.",
        turn_ids=[call.turn_id] if call.turn_id else [],
        **claim,
    )


def long_sessions(summary: Summary) -> Iterator[Finding]:
    savings = summary.savings
    long = [thread for thread in savings.threads if thread[-1].turn >= LONG_TURNS or len(thread) >= _LONG_CALLS]
    if not long:
        return
    dearest = max(long, key=lambda thread: sum(call.cost_usd or 0 for call in thread))
    savings_by_fix = {change: savings.of(change) or 0 for change in _remedies(long, dearest)}
    if not savings_by_fix or not summary.is_worth(most := max(savings_by_fix.values())):
        return
    change = next(each for each, usd in savings_by_fix.items() if usd >= 0.75 * most and summary.is_worth(usd))
    if change.compact_at:
        fix = f"Summarise the history, or start afresh, when the context passes {change.compact_at:,} tokens."
    else:
        fix = f"When the history reaches {LONG_TURNS} turns, keep the last {KEPT_TURNS}. A sliding window would break"
        fix += " the cache on every turn."
    peak, turns = _peak(dearest), dearest[-1].turn + 1
    yield Finding(
        rule="long_session",
        title=f"{savings.about((thread[0] for thread in long), 'long session')} kept sending old history",
        evidence=f"The costliest made {counted(len(dearest), 'call')} in {counted(turns, 'turn')}, and its context"
        f" grew from {dearest[0].context_size:,} to {peak.context_size:,} tokens.",
        fix=fix,
        turn_ids=[peak.turn_id] if peak.turn_id else [],
        **savings.claim(change),
    )


def _remedies(long: list[Thread], dearest: Thread) -> Iterator[Change]:
    """The mildest first."""
    peak = _peak(dearest)
    for share in (0.5, 0.25):
        history = max(share * (peak.context_size - peak.opening), _SMALLEST_HISTORY_TOKENS)
        if (size := int(float(f"{peak.opening + history:.2g}"))) < peak.context_size:
            yield Change(compact_at=size)
    if any(thread[-1].turn >= LONG_TURNS for thread in long):
        yield Change.fixing("trim_history")


def _peak(thread: Thread) -> Call:
    return max(thread, key=lambda call: call.context_size)
