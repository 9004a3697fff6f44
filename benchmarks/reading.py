"""How fast the reading commands are, beside one bare DuckDB per-turn group-by over the same files.

    python benchmarks/reading.py [--calls 1000000] [--keep DIRECTORY]

Commands are timed whole, as processes; the group-by is timed inside a warm one. Each figure is the best of three.
"""

import argparse
import os
import random
import string
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import count, islice
from pathlib import Path

import duckdb

from turnmeter.events.base import Event
from turnmeter.events.calls import Call, ToolResult, Usage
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


def generate(root: Path, calls: int, seed: int = 1, turn: Callable[..., Iterator[Event]] = turn_events) -> None:
    def events() -> Iterator[Event]:
        rng, at, made, ids = random.Random(seed), 1_780_000_000.0 + seed * 60, 0, count()
        while made < calls:
            at += rng.expovariate(1.0)
            for event in turn(rng, at):
                number = next(ids)
                event.event_id, event.run_id = f"{seed:08x}-{number:x}", f"20260528-{seed:06}-{number // 50_000:04x}"
                made += isinstance(event, Call)
                yield event

    stream = events()
    for number in count(1):
        lines = list(map(encode_line, islice(stream, SEGMENT_EVENTS)))
        if not lines:
            return
        with os.fdopen(open_segment(root), "wb") as segment:
            segment.writelines(lines)
        if number % 40 == 0:  # as regular use would, and so that the lines never fill the disk
            command(root, "sql", "select 1", repeats=1)


def command(root: Path, *arguments: str, repeats: int = 3) -> tuple[float, float]:
    """Seconds, and peak memory in MB."""
    times, peak = [], 0.0
    for _ in range(repeats):
        start = time.perf_counter()
        environment = os.environ | {"TURNMETER_DIR": str(root), "TURNMETER_SETTINGS": ""}
        child = subprocess.Popen(
            [sys.executable, "-m", "turnmeter", *arguments], env=environment, stdout=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(child.pid, 0)
        assert status == 0, arguments
        times.append(time.perf_counter() - start)
        peak = max(peak, usage.ru_maxrss / 1024)
    return min(times), peak


def group_by(files: list[str]) -> float:
    times = []
    for _ in range(3):
        start = time.perf_counter()
        duckdb.execute(f"""
            SELECT max(calls), max(tokens), max(ms) FROM (
                SELECT count(*) AS calls, sum(usage.input_tokens + usage.output_tokens) AS tokens,
                    sum(duration_ms) AS ms
                FROM read_parquet({files}) GROUP BY turn_id
            )
        """).fetchall()
        times.append(time.perf_counter() - start)
    return min(times)


def measure(folder: Path, calls: int) -> None:
    large, small, many = folder / f"large-{calls}", folder / "small", folder / "many"
    for root, size, runs in ((large, calls, 1), (small, 20, 1), (many, 5, 2000)):
        for seed in range(1, runs + 1) if not root.exists() else ():
            generate(root, size, seed)
    print("first read, which compacts  {:6.2f} s {:6.0f} MB".format(*command(large, "sql", "select 1", repeats=1)))

    files = [str(path) for path in sorted(large.glob("parquet/call/*.parquet"))]
    [(turn_id,)] = duckdb.execute(f"SELECT turn_id FROM read_parquet({files}) LIMIT 1 OFFSET {calls // 2}").fetchall()
    baseline = group_by(files)
    print(f"bare group-by               {baseline:6.2f} s")
    for name, root, *arguments in (
        ("report", large, "report"),
        ("report --run latest", large, "report", "--run", "latest"),
        ("show", large, "show"),
        ("show PREFIX", large, "show", turn_id[:10]),
        ("--help", small, "--help"),
        ("report, 20 calls", small, "report"),
        ("show, 20 calls", small, "show"),
        ("report, 2,000 small runs", many, "report"),
    ):
        seconds, peak = command(root, *arguments)
        ratio = f" {seconds / baseline:5.1f} x the group-by" if root is large else ""
        print(f"{name:27} {seconds:6.2f} s {peak:6.0f} MB{ratio}")
    everything = sum(path.stat().st_size for path in large.rglob("*.parquet"))
    in_calls = sum(map(os.path.getsize, files))
    print(f"bytes a call: {in_calls / calls:.0f}, or {everything / calls:.0f} with its turns and tool runs")


def data_options(description: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--keep", type=Path, help="generate the data here, or reuse it")
    return parser.parse_args()


if __name__ == "__main__":
    options = data_options(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        measure(options.keep or Path(scratch), options.calls)
