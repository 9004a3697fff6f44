"""Generated stores for the benchmarks of the reading side."""

import os
import random
import string
import time
from collections.abc import Callable, Iterator
from itertools import count, islice
from pathlib import Path

import duckdb
from msgspec.structs import replace

from turnmeter.events.base import Event
from turnmeter.events.calls import Call, Catalog, DeclaredTool, ToolResult, Usage
from turnmeter.events.turns import ToolRun, Turn
from turnmeter.segments import encode_line, open_segment

MODELS = [
    ("openai-chat", "api.openai.com", "gpt-4o-2024-08-06", "chatcmpl-", "stop", "tool_calls"),
    ("openai-chat", "api.openai.com", "gpt-4o-mini-2024-07-18", "chatcmpl-", "stop", "tool_calls"),
    ("anthropic", "api.anthropic.com", "claude-sonnet-4-5-20250929", "msg_01", "end_turn", "tool_use"),
    ("gemini", "generativelanguage.googleapis.com", "gemini-2.5-pro", "", "STOP", "STOP"),
]
TOOLS = ["search_orders", "get_customer", "read_file", "run_query", "send_email", "list_tickets"]
SEGMENT_EVENTS = 80_000


def turn_events(rng: random.Random, at: float, outer: tuple[str, ...] = ()) -> Iterator[Event]:
    """A tool-using turn, now and then with failures, re-asks, a loop or a sub-agent."""
    kind = rng.randrange(8)
    api, host, model, id_prefix, stop, tool_stop = MODELS[kind % len(MODELS)]
    turn_id, started_at, inferred = f"{rng.getrandbits(64):016x}", at, kind == 7 and not outer
    where = {"turn_id": turn_id, "outer_turn_ids": outer, "inferred": inferred}
    if not inferred:
        where |= {
            "turn_name": f"task{kind}",
            "agent": f"agent{kind % 3}",
            "labels": {"tenant": f"t{rng.randrange(50)}"},
        }
    request = {"api": api, "host": host, "model": model, "stream": kind % 2 == 0, "catalog_id": f"c{kind}"}
    request |= {"conversation_id": f"{rng.getrandbits(64):016x}", "tool_count": 6 + kind, "max_output_tokens": 4096}
    request |= {"catalog_chars": 9000 + 700 * kind, "system_chars": 2400 + 90 * kind}
    history, results, new, cached, looping = rng.randrange(6000), 0, rng.randrange(20, 600), 0, rng.random() < 0.001
    why, answers, steps = {"cause": "first"}, (), 6 if looping else rng.choice((1, 1, 2, 2, 3, 3, 4, 8))
    for step in range(steps):
        sizes = {"history_chars": history, "tool_result_chars": results, "new_input_chars": new}
        for attempt in range(rng.choice((1, 1, 1, 2, 5)) if rng.random() < 0.02 else 0):
            failure = {"status": 429, "outcome": "error", "error_type": "rate_limit", "duration_ms": 80.0}
            yield Call(started_at=round(at, 6), **where, **request, **sizes, **why, **failure)
            wait_ms = round(rng.uniform(400, 1000), 1)
            cause, layer = ("resend", "tenacity") if attempt == 2 else ("transport_retry", "openai")
            why = {"cause": cause, "layer": layer, "provoked_by": "429", "wait_ms": wait_ms}
            at += 0.08 + wait_ms / 1000
        reasked = rng.random() < 0.05
        tool = rng.choice(TOOLS) if step < steps - 1 and not reasked else None
        tokens = int(
            (request["catalog_chars"] + request["system_chars"] + history + results + new) / rng.uniform(3.7, 4.2)
        )
        reply, duration_ms = rng.randrange(40, 1600), round(rng.lognormvariate(7, 0.5), 1)
        first = {"first_byte_ms": round(duration_ms * rng.uniform(0.1, 0.2), 1)}
        first["first_token_ms"] = round(duration_ms * rng.uniform(0.2, 0.4), 1)
        yield Call(
            started_at=round(at, 6),
            status=200,
            stop_reason=tool_stop if tool else stop,
            response_id=id_prefix + "".join(rng.choices(string.ascii_letters + string.digits, k=26)),
            duration_ms=duration_ms,
            usage=Usage(input_tokens=tokens, output_tokens=int(reply / rng.uniform(3, 5)), cache_read_tokens=cached),
            tool_calls=(tool,) if tool else (),
            tool_results=answers,
            reply_chars=reply,
            stable_prefix_chars=request["catalog_chars"] + request["system_chars"] + history,
            **where | request | sizes | why | (first if request["stream"] else {}),
        )
        at += duration_ms / 1000
        history, new, cached, answers = history + new + reply, 0, tokens // 128 * 128, ()
        why = {"cause": "reask", "layer": "instructor", "wait_ms": round(rng.uniform(1, 5), 1)}
        if tool:
            chars, tool_ms = rng.randrange(50, 5000), round(rng.lognormvariate(4, 1), 1)
            if not inferred:
                yield ToolRun(started_at=round(at, 6), tool=tool, duration_ms=tool_ms, result_chars=chars, **where)
            at += tool_ms / 1000
            if not inferred and not outer and rng.random() < 0.03:
                for event in turn_events(rng, at, (turn_id,)):
                    yield event
                at += event.duration_ms / 1000
            answers, results = (ToolResult(tool=tool, chars=chars, repeats=step if looping else 0),), results + chars
            why = {"cause": "tool_result", "wait_ms": round(tool_ms + rng.uniform(1, 5), 1)}
    if not inferred:
        yield Turn(started_at=round(started_at, 6), duration_ms=round((at - started_at) * 1000 + 2, 1), **where)


class Chats:
    """Other traffic: conversations of many turns among thousands of users, with cache writes and breaks, and slower."""

    def __init__(self) -> None:
        self._open: list[dict] = []

    def __call__(self, rng: random.Random, at: float) -> Iterator[Event]:
        if not self._open:
            tools = tuple(DeclaredTool(name=name, chars=1500) for name in [*TOOLS, "refund", "escalate"])
            yield from (Catalog(started_at=at, catalog_id=f"c{kind}", tools=tools) for kind in range(8))
        if len(self._open) < 40:
            labels = {"tenant": f"t{int(rng.paretovariate(0.7)) % 200}", "user": f"u{rng.randrange(20_000)}"}
            self._open.append({"id": f"{rng.getrandbits(64):016x}", "labels": labels, "tokens": 0})
        chat = self._open.pop(rng.randrange(len(self._open)))
        for event in turn_events(rng, at):
            event.labels = None if event.inferred else chat["labels"]
            if isinstance(event, Call) and event.usage and not event.outer_turn_ids:
                read = chat["tokens"] * (rng.random() > 0.05)
                tokens = chat["tokens"] = (chat["tokens"] or event.usage.input_tokens) + rng.randrange(100, 1500)
                usage = replace(event.usage, input_tokens=tokens, cache_read_tokens=read)
                usage.cache_write_tokens = tokens - read if event.api == "anthropic" else None
                broken = "probably_expired" if not read and event.history_chars else None
                event = replace(event, conversation_id=chat["id"], usage=usage, cache_break=broken)
            yield event
        if rng.random() > 0.2:
            self._open.append(chat)


def events(calls: int, seed: int, turn: Callable[..., Iterator[Event]], at: float, pace_s: float) -> Iterator[Event]:
    rng, made, ids = random.Random(seed), 0, count()
    while made < calls:
        at += rng.expovariate(1 / pace_s)
        for event in turn(rng, at):
            number = next(ids)
            event.event_id, event.run_id = f"{seed:08x}-{number:x}", f"20260528-{seed:06}-{number // 50_000:04x}"
            made += isinstance(event, Call)
            yield event


def write(root: Path, stream: Iterator[Event]) -> None:
    while lines := list(map(encode_line, islice(stream, SEGMENT_EVENTS))):
        with os.fdopen(open_segment(root), "wb") as segment:
            segment.writelines(lines)


def generate(
    root: Path, calls: int, seed: int = 1, turn: Callable[..., Iterator[Event]] = turn_events, pace_s: float = 1
) -> None:
    write(root, events(calls, seed, turn, 1_780_000_000.0 + seed * 60 - calls * (pace_s - 1), pace_s))


def arrive(root: Path, calls: int, turn: Callable[..., Iterator[Event]] = turn_events) -> None:
    """Calls that were made just now."""
    write(root, events(calls, time.time_ns() % 2**32, turn, time.time() - 30, 0.01))


def repeat(source: Path, root: Path, times: int) -> None:
    """A packed store several times over, each time earlier and under other ids, since generating it takes long."""
    (root / "segments").mkdir(parents=True)
    calls = f"'{source}/parquet/call/*.parquet'"
    [(span_s,)] = duckdb.execute(f"SELECT max(started_at) - min(started_at) + 60 FROM {calls}").fetchall()
    for folder in (source / "parquet").iterdir():
        (target := root / "parquet" / folder.name).mkdir(parents=True)
        numbers = count(1)
        for copy in reversed(range(times)):
            for part in sorted(folder.iterdir()):
                columns = duckdb.read_parquet(str(part)).columns
                ids = ("event_id", "run_id", "turn_id", "conversation_id")
                changes = [f"'{copy}' || {name}[2:] AS {name}" for name in ids if name in columns]
                changes += [f"started_at - {copy * span_s} AS started_at"]
                changes += [f"['{copy}' || id[2:] FOR id IN outer_turn_ids] AS outer_turn_ids"] * ("turn_id" in columns)
                path = target / "{0:08}-{0:08}.parquet".format(next(numbers))
                select = f"SELECT * REPLACE ({', '.join(changes)}) FROM '{part}'"
                duckdb.execute(f"COPY ({select}) TO '{path}' (COMPRESSION zstd, PARQUET_VERSION v2)")
