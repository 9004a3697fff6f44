"""The lines under each call of a receipt: what was special about it, and what happened before the next."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import pairwise

from turnmeter.analysis.topics.calls import layers
from turnmeter.analysis.topics.stops import amount
from turnmeter.events.hops import TOOL_ERROR
from turnmeter.prices.rates import STANDARD_TIERS
from turnmeter.report import Row, counted, figure, listed
from turnmeter.store import Store

_VERBS = {"reask": "asked again", "transport_retry": "retried", "resend": "sent it again", "fallback": "fell back"}
_PRICED_APART = {
    "cache_write_tokens": "tokens written to the cache",
    "cache_write_1h_tokens": "of them for an hour",
    "reasoning_tokens": "tokens of reasoning",
    "input_audio_tokens": "tokens of audio in",
    "output_audio_tokens": "tokens of audio out",
}
_CACHE_BREAKS = {
    "tools_reordered": "the tools were reordered",
    "tools_changed": "the tools changed",
    "system_changed": "the system prompt changed",
    "history_rewritten": "the history was rewritten",
    "model_changed": "the model changed",
    "probably_expired": "it had probably expired",
}


def add_remarks(store: Store, turn: Row, calls: list[Row], tools: list[Row]) -> list[str]:
    """Give each call its `remarks`. Returns those on what came before the first call."""
    before: list[str] = []
    slots = [before]
    speaker = _speaker(turn | {"model": next((call["model"] for call in calls if not call["embedding"]), None)})
    for call in calls:
        call["remarks"] = [f"by {call['model'] or 'an unknown model'}"] if call["embedding"] else []
        if not call["embedding"] and _speaker(call) != speaker:
            call["remarks"].append(_handover(call, speaker))
            speaker = _speaker(call)
        call["remarks"] += _about(call)
        slots.append(call["remarks"])

    starts = [call["started_s"] for call in calls]
    happenings = sorted(_happenings(store, tools), key=lambda happening: happening[0])
    for started_s, _, text in happenings:
        slots[bisect_right(starts, started_s)].append(text)
    timed_tools = {tool for _, tool, _ in happenings if tool}
    for previous, call in pairwise([{"remarks": before}, *calls]):
        previous["remarks"] += _lead_up(call, timed_tools)
    return before


def _speaker(row: Row) -> tuple[str, str | None, str | None]:
    return row["turn_id"], row["agent"], row["model"]


def _handover(call: Row, previous: tuple[str, str | None, str | None]) -> str:
    turn_id, agent, model = previous
    changes = [
        call["turn_id"] != turn_id and f"in turn {call['turn_name'] or call['turn_id']}",
        call["agent"] != agent and f"by {call['agent'] or 'no named agent'}",
        call["model"] != model and f"on {call['model'] or 'an unknown model'}",
    ]
    return ", ".join(change for change in changes if change)


def _about(call: Row) -> Iterator[str]:
    facts = [f"{call[key]:,} {what}" for key, what in _PRICED_APART.items() if call[key]]
    if call["summariser"]:
        facts.insert(0, "summarised the conversation")
    if call["web_searches"]:
        facts.append(counted(call["web_searches"], "web search", "web searches"))
    if call["media_count"]:
        facts.append(f"{counted(call['media_count'], 'media item')} in")
    if call["context_tokens"] not in (None, call["input_tokens"]):
        facts.append(f"several passes over a context of {call['context_tokens']:,}")
    if call["service_tier"] not in (None, *STANDARD_TIERS):
        facts.append(f"{call['service_tier']} tier")
    if call["first_token_ms"] is not None:
        facts.append(f"first token after {figure(call['first_token_ms'], 'ms')}")
    if call["capped"] and call["output_cap"]:
        facts.append(f"cut at the cap of {call['output_cap']:,} tokens")
    if facts:
        yield ", ".join(facts)
    if call["cache_break"]:
        where = f" at message {call['rewritten_message']:,}" if call["rewritten_message"] else ""
        yield f"cache break: {_CACHE_BREAKS[call['cache_break']]}{where}"
    for part in call["usage_by_model"]:
        tokens = f"{figure(part['input_tokens'])} in, {figure(part['output_tokens'])} out"
        yield f"billed to {part['model'] or call['model']}: {tokens}"
    if compaction := call["compaction"]:
        if compaction["input_tokens"] is not None:
            read, wrote = compaction["input_tokens"], figure(compaction["output_tokens"])
            yield f"the provider summarised {read:,} tokens as {wrote}"
        if compaction["cleared_tokens"]:
            yield f"the provider cleared {compaction['cleared_tokens']:,} tokens"


def _tool_run(run: Row) -> str:
    ran = f"{run['tool']} ran" + (f" {figure(run['duration_ms'], 'ms')}" if run["duration_ms"] is not None else "")
    if run["remote"]:
        caller = f"called by {run['provider']}, " if run["provider"] else ""
        ran += f" ({caller}hop {figure(run['hop_ms'], 'ms')}{', estimated' * run['hop_estimated']})"
    facts = [ran]
    if run["argument_chars"] is not None:
        facts.append(f"took {counted(run['argument_chars'], 'character')}")
    if run["result_chars"] is not None:
        facts.append(f"returned {run['result_chars']:,}" + " characters" * (run["argument_chars"] is None))
    if run["error_type"]:
        facts.append("answered with an error" if run["error_type"] == TOOL_ERROR else f"raised {run['error_type']}")
    return ", ".join(facts)


def _happenings(store: Store, tools: list[Row]) -> Iterator[tuple[float, str | None, str]]:
    """When, the tool if it was a tool run, and what."""
    for run in tools:
        yield run["started_s"], run["tool"], _tool_run(run)
    for rejection in _events(store, "rejection"):
        fields = f" on {listed(rejection['fields'])}" if rejection["fields"] else ""
        yield rejection["started_s"], None, f"{rejection['error_type']}{fields}" + "; gave up" * rejection["gave_up"]
    for breach in _events(store, "breach"):
        verb = "stopped by" if breach["stopped"] else "overshot" if breach["overshot"] else "passed"
        yield breach["started_s"], None, f"{verb} the budget of {amount(breach['allowed'], breach['limit'])}"


def _events(store: Store, tag: str) -> list[Row]:
    return store.query(f"SELECT * FROM {tag}_events ORDER BY started_s, event_id") if store.has(tag) else []


def _lead_up(call: Row, timed_tools: set[str]) -> Iterator[str]:
    for result in call["tool_results"] if call["cause"] in ("first", "tool_result") else ():
        if result["repeats"]:
            yield f"{result['tool'] or 'a tool'} gave the same result again ({result['repeats'] + 1:,} times now)"
        elif result["tool"] not in timed_tools:
            after = f" after about {figure(call['wait_ms'], 'ms')}" if result["untimed"] else ""
            yield f"{result['tool'] or 'a tool'} returned {counted(result['chars'], 'character')}{after}"
    if call["is_repeat"]:
        waited = f"waited {figure(call['backoff_ms'], 'ms')} and " if (call["backoff_ms"] or 0) >= 10 else ""
        yield f"{layers.name(call['layer'], call['cause'])} {waited}{_VERBS[call['cause']]}"
