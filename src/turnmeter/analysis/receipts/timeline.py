"""One turn from start to end: what ran when."""

from collections.abc import Iterator

from turnmeter.report import Column, Row, Table

_MOST_STEPS = 1200


def waterfall(turn: Row, calls: list[Row], runs: list[Row]) -> Table:
    """Each step has a lane. A backoff shares its call's, and a hop its tool run's."""
    steps = [list(_call_spans(call, tools_timed=bool(runs))) for call in calls[:_MOST_STEPS]]
    steps = sorted([*steps, *map(_tool_spans, runs)], key=lambda spans: spans[-1]["started_s"])
    origin_s = min([turn["started_at"].timestamp(), *(spans[0]["started_s"] for spans in steps)])
    rows = [
        span | {"lane": lane, "start_ms": round((span["started_s"] - origin_s) * 1000, 1)}
        for lane, spans in enumerate(steps[:_MOST_STEPS])
        for span in spans
    ]
    columns = [Column("step", "step"), Column("kind", "kind"), Column("start_ms", "from", "ms")]
    columns += [Column("duration_ms", "time", "ms"), Column("result", "result", absent="kind")]
    note = f"Only the first {_MOST_STEPS:,} steps." if max(len(steps), len(calls)) > _MOST_STEPS else None
    return Table("waterfall", "Where the time went", columns, rows, note)


def _span(step: str, kind: str, started_s: float, duration_ms: float | None, **facts: object) -> Row:
    return {"step": step, "kind": kind, "started_s": started_s, "duration_ms": duration_ms, **facts}


def _call_spans(call: Row, tools_timed: bool) -> Iterator[Row]:
    step = call["why"] if call["embedding"] else f"call {call['position']}"
    untimed_tools = call["cause"] == "tool_result" and not tools_timed
    if wait_ms := call["wait_ms"] if untimed_tools else call["backoff_ms"]:
        kind = "waiting for tools" if untimed_tools else "backoff"
        yield _span(step, kind, call["started_s"] - wait_ms / 1000, wait_ms)
    facts = {"result": call["result"], "failed": call["outcome"] != "ok"}
    yield _span(step, call["why"] or "call", call["started_s"], call["duration_ms"], **facts)


def _tool_spans(run: Row) -> list[Row]:
    """When within the run its hop was spent is not known, so it is drawn at the start."""
    facts = {"result": run["error_type"], "failed": bool(run["error_type"])}
    spans = [_span(run["tool"], "tool run", run["started_s"], run["duration_ms"], **facts)]
    if run["hop_ms"]:
        spans.append(
            _span(
                run["tool"],
                "hop",
                run["started_s"],
                run["hop_ms"],
                result="estimated" if run["hop_estimated"] else None,
            )
        )
    return spans
