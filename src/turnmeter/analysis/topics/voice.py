"""A caller's wait, from the end of speech to the first audio: its tables, its finding and its lines on a receipt."""

from collections.abc import Iterator
from typing import NamedTuple

from turnmeter.analysis.groups import group_table, wait_columns, with_group_key
from turnmeter.analysis.percentiles import spread
from turnmeter.analysis.summary import Summary
from turnmeter.report import Column, Finding, Row, Table, counted, figure
from turnmeter.store import Store

GOOD_MS, BUDGET_MS = 300, 800
_BUDGET = f"the budget of {GOOD_MS} to {BUDGET_MS} ms"
_FROM_DETECTION = "timed from when the end of speech was noticed, so the caller waited longer"


class _Stage(NamedTuple):
    name: str
    fix: str


_STAGES = {
    "transcription_ms": _Stage("transcription", "Use a streaming transcriber, or shorten its own endpointing."),
    "end_of_turn_ms": _Stage("end of turn", "Shorten the silence that ends a turn, or use a turn detector."),
    "model_ms": _Stage("model", "Use a faster model, send it less, or start it before the turn has ended."),
    "tools_ms": _Stage("tools", "Speed up the tools, or have the agent say a few words before it calls one."),
    "synthesis_ms": _Stage("speech synthesis", "Use a streaming voice, and keep the first sentence short."),
    "rest_ms": _Stage("the rest", "Time the program's own work between the transcript, the model and the audio."),
}
_WAITS = f"""
    count(*) AS turns,
    {spread("v.duration_ms", "ms")},
    sum(CASE WHEN v.duration_ms > {BUDGET_MS} THEN 1 ELSE 0 END) AS over_budget,
    sum(CASE WHEN from_detection THEN 1 ELSE 0 END) AS timed_late
"""


def tables(summary: Summary) -> Iterator[Table]:
    store = summary.store
    if not (longest := _longest(store)):
        return
    groups = store.query(f"""
        SELECT group_key, {_WAITS}
        FROM ({with_group_key(summary, "voice_latencies")}) AS v
        GROUP BY group_key
        ORDER BY turns DESC, group_key
    """)
    columns = [Column("turns", "turns", "count"), *wait_columns("ms", at_least="timed_late")]
    columns += [Column("over_budget", f"over {BUDGET_MS} ms", "count", at_least="timed_late")]
    note = f"A caller expects an answer within {_BUDGET}."
    if late := sum(group["timed_late"] for group in groups):
        note += f" {counted(late, 'wait was', 'waits were')} {_FROM_DETECTION}."
    yield group_table(summary, "voice_latency", "End of speech to first audio", columns, groups, note)

    columns = [Column("stage", "stage"), Column("turns", "turns", "count"), *wait_columns("ms")]
    columns += [Column("share", "of all waiting", "share"), Column("longest_wait_ms", "in the longest", "ms")]
    note = f"The longest was in turn {longest['turn_id']}. A stage that a turn did not tell is part of the rest."
    stages = [stage | {"longest_wait_ms": longest[stage["key"]]} for stage in _stages(store, "true")]
    yield Table("voice_stages", "Stages of that wait", columns, stages, note)


def slow_answers(summary: Summary) -> Iterator[Finding]:
    """Judged by the tail, and blamed on the stage that took most of the waits that were too long."""
    store = summary.store
    if not (longest := _longest(store)):
        return
    excess = f"sum(greatest(duration_ms - {BUDGET_MS}, 0)) AS excess_ms"
    [waits] = store.query(f"SELECT {_WAITS}, {excess} FROM voice_latencies AS v")
    if waits["p95_ms"] > BUDGET_MS:
        slowest = max(_stages(store, f"duration_ms > {BUDGET_MS}"), key=lambda stage: stage["share"])
        yield Finding(
            rule="slow_voice",
            title=f"{waits['over_budget']:,} of {counted(waits['turns'], 'spoken turn')} waited over {BUDGET_MS} ms",
            evidence=f"The longest wait for the first audio was {_wait(longest)}."
            f" In the slow turns, {slowest['stage']} took {figure(slowest['share'], 'share')} of it.",
            fix=_STAGES[slowest["key"]].fix,
            time_ms=round(waits["excess_ms"], 1),
            turn_ids=[longest["turn_id"]] if longest["turn_id"] else [],
        )


def receipt_tables(store: Store) -> Iterator[Table]:
    if wait := _longest(store):
        parts = [{"part": stage.name, "ms": wait[key]} for key, stage in _STAGES.items() if wait[key]]
        if wait["duration_ms"] > BUDGET_MS:
            note = f"The first audio came {_wait(wait)} after the end of speech, which is over {_BUDGET}."
        else:
            note = f"The first audio came {_wait(wait)} after the end of speech."
        if wait["from_detection"]:
            note += f" It is {_FROM_DETECTION}."
        yield Table("voice_latency", "Wait for the first audio", [], [wait])
        yield Table(
            "voice_stages", "voice", [Column("part", "part"), Column("ms", "time", "ms")], parts, note, inline=True
        )


def _longest(store: Store) -> Row | None:
    if not store.has("voice_latency"):
        return None
    return next(iter(store.query("SELECT * FROM voice_latencies ORDER BY duration_ms DESC, event_id LIMIT 1")), None)


def _stages(store: Store, where: str) -> list[Row]:
    """Those that any of these turns told."""
    sums = ", ".join(f"count({key}) AS turns_{key}, sum({key}) AS sum_{key}, {spread(key, key)}" for key in _STAGES)
    [row] = store.query(f"SELECT sum(duration_ms) AS whole_ms, {sums} FROM voice_latencies WHERE {where}")
    return [
        {"key": key, "stage": stage.name, "turns": row[f"turns_{key}"]}
        | {f"{point}_ms": row[f"{point}_{key}"] for point in ("max", "p95", "median")}
        | {"share": round(row[f"sum_{key}"] / (row["whole_ms"] or 1), 6)}
        for key, stage in _STAGES.items()
        if row[f"turns_{key}"]
    ]


def _wait(row: Row) -> str:
    return figure(row["duration_ms"], "ms", at_least=row["from_detection"])
